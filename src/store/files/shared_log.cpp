#include "store/files/shared_log.hpp"

#include "util/text.hpp"

namespace ctq::files {
namespace {

constexpr std::string_view seal_line = "sealed";

}  // namespace

std::string SharedLog::get_file_name(uint64_t generation) const {
    return generation == 0 ? name_ : fmt::format("{}.{}", name_, generation);
}

std::optional<uint64_t> SharedLog::find_latest_generation() const {
    std::optional<uint64_t> latest_generation;
    for (const std::string& name : directory_.list_names()) {
        if (name == name_) latest_generation = latest_generation.value_or(0);
        if (name.starts_with(name_ + "."))
            latest_generation = std::max(latest_generation, parse_number<uint64_t>(name.substr(name_.size() + 1)));
    }
    return latest_generation;
}

bool SharedLog::open_latest_generation() {
    for (;;) {
        const auto latest_generation = find_latest_generation();
        if (!latest_generation || (file_ && *latest_generation <= generation_)) return false;
        os::File file = directory_.open_file(get_file_name(*latest_generation), mode_);
        // A delayed process can publish a generation again after its removal, so verify that this one is still the
        // latest.
        if (!file || find_latest_generation() != latest_generation) continue;
        file_ = std::move(file);
        generation_ = *latest_generation;
        replayed_offset_ = 0;
        callbacks_.reset_state();
        return true;
    }
}

void SharedLog::publish_generation(uint64_t generation, const std::string& records) const {
    {
        os::AtomicFile temp_file(directory_, get_file_name(generation) + os::make_temporary_name(), directory_.file());
        temp_file.file().write_at(0, records);
        temp_file.commit_by_link(directory_, get_file_name(generation));
    }
    // Remove older generations, and the temporary files of processes that lost the race or died.
    for (const std::string& name : directory_.list_names()) {
        if (!name.starts_with(name_) || name == get_file_name(generation)) continue;
        std::string_view suffix = std::string_view(name).substr(std::min(name.size(), name_.size() + 1));
        if (parse_number<uint64_t>(consume_token(suffix, '.')).value_or(0) <= generation) directory_.remove_file(name);
    }
}

bool SharedLog::replay_until_seal(std::string_view own_record) {
    // Fast path: if `own_record` is the next record, later records need not be read yet, which saves an fstat.
    buffer_.resize(own_record.size());
    if (own_record.empty() || file_.read_some_at(replayed_offset_, buffer_) < own_record.size() ||
        buffer_ != own_record) {
        const uint64_t size = file_.size();
        buffer_.resize(size - std::min(size, replayed_offset_));
        buffer_.resize(file_.read_at(replayed_offset_, buffer_));
    }
    for (std::string_view lines = std::string_view(buffer_).substr(0, buffer_.rfind('\n') + 1); !lines.empty();) {
        const std::string_view line = consume_token(lines, '\n');
        if (line == seal_line) return false;
        if (!line.empty()) callbacks_.apply_record(line, replayed_offset_);
        replayed_offset_ += line.size() + 1;
    }
    return true;
}

bool SharedLog::is_file_current() const {
    const auto status = directory_.get_status(get_file_name(generation_));
    return status && file_ && status->is_same_file(file_.get_status()) && status->size >= replayed_offset_;
}

void SharedLog::replay_new_records() {
    while (!file_ || !replay_until_seal()) {
        if (open_latest_generation()) continue;
        if (mode_ == os::OpenMode::read) return;
        publish_generation(file_ ? generation_ + 1 : 0, file_ ? callbacks_.make_checkpoint() : "");
    }
}

bool SharedLog::append_record(std::string_view record, bool is_durable) {
    // The leading newline terminates a partial record left by a full disk or a killed process.
    const std::string bytes = "\n" + std::string(record);
    file_.write_at(0, bytes);
    if (is_durable) file_.sync();
    if (replay_until_seal(bytes)) return true;
    replay_new_records();
    return false;
}

void SharedLog::rotate_log() {
    append_record(fmt::format("{}\n", seal_line), false);
}

}  // namespace ctq::files
