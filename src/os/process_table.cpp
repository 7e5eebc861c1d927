#include "os/process_table.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <set>

#include "os/directory.hpp"
#include "util/text.hpp"

namespace ctq::os {
namespace {

/// The bit of field 9 of /proc/PID/stat that the kernel calls PF_EXITING.
constexpr int64_t exiting_flag = 0x4;

int64_t convert_to_ticks(int64_t seconds, int64_t nanoseconds) {
    const int64_t ticks_per_second = ::sysconf(_SC_CLK_TCK);
    return seconds * ticks_per_second + nanoseconds * ticks_per_second / 1'000'000'000;
}

/// Converts `ticks` since boot from this process's time namespace to the initial one, so that processes in different
/// time namespaces agree to within one tick.
int64_t remove_time_namespace_offset(int64_t ticks) {
    static const int64_t offset_ticks = [] {
        const std::string offsets = read_small_file("/proc/self/timens_offsets");
        const size_t line_index = offsets.find("boottime");
        if (line_index == std::string::npos) return int64_t{0};
        StringList fields = split(offsets.substr(line_index, offsets.find('\n', line_index) - line_index), ' ');
        std::erase(fields, "");
        return convert_to_ticks(parse_number<int64_t>(fields.at(1)).value_or(0),
                                parse_number<int64_t>(fields.at(2)).value_or(0));
    }();
    // With a negative offset, the kernel's unsigned nanoseconds wrap around at 2^64 for an older process.
    static const int64_t wrap_ticks = convert_to_ticks(18'446'744'073, 709'551'616);
    return (ticks > wrap_ticks / 2 ? ticks - wrap_ticks : ticks) - offset_ticks;
}

std::vector<int64_t> read_child_pids(int64_t parent_pid) {
    std::vector<int64_t> pids;
    for (const std::string& token :
         split(read_small_file(fmt::format("/proc/{0}/task/{0}/children", parent_pid), SIZE_MAX), ' ')) {
        if (const auto pid = parse_number<int64_t>(token)) pids.push_back(*pid);
    }
    return pids;
}

/// Returns the process `pid` if it exists. Unlike /proc, `getsid` hides no process.
std::optional<ProcessInfo> find_hidden_process(int64_t pid) {
    // It may only have been forked after the snapshot.
    if (const auto process = read_process_info(pid)) return process;
    const pid_t session_id = ::getsid(static_cast<pid_t>(pid));
    return session_id < 0 ? std::nullopt : std::optional(ProcessInfo{.pid = pid, .session_id = session_id});
}

bool has_process_group(int64_t group_id) {
    return group_id > 1 && (::kill(static_cast<pid_t>(-group_id), 0) == 0 || errno == EPERM);
}

bool has_marker_or_pipe(const ProcessInfo& process, const ProcessTreeSelector& selector) {
    // An older process cannot be a descendant. `selector.start_ticks` is read after the spawn, so allow 1000 ticks of
    // delay.
    if (process.start_ticks + 1000 < selector.start_ticks || process.pid == ::getpid()) return false;
    for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
        const std::string target = read_symlink(fmt::format("/proc/{}/fd/{}", process.pid, descriptor));
        const auto is_target = [&](uint64_t pipe) { return target == fmt::format("pipe:[{}]", pipe); };
        if (std::ranges::any_of(selector.pipe_inodes, is_target)) return true;
    }
    return read_small_file(fmt::format("/proc/{}/environ", process.pid), size_t{1} << 20)
        .contains(selector.environment_marker);
}

}  // namespace

std::string read_small_file(const std::string& path, size_t max_bytes) {
    const File file(::open(path.c_str(), O_RDONLY | O_CLOEXEC), path);
    std::string text;
    std::array<char, 4096> buffer;
    while (file && text.size() < max_bytes) {
        const size_t byte_count = file.read_some(buffer);
        if (byte_count == 0) break;
        text.append(buffer.data(), byte_count);
    }
    return text;
}

std::string read_symlink(const std::string& path) {
    std::array<char, 64> buffer;
    const ssize_t size = ::readlink(path.c_str(), buffer.data(), buffer.size());
    return size > 0 ? std::string(buffer.data(), static_cast<size_t>(size)) : "";
}

std::optional<ProcessInfo> read_process_info(int64_t pid) {
    const std::string line = read_small_file(fmt::format("/proc/{}/stat", pid));
    if (line.empty()) return std::nullopt;
    // proc(5) numbers the fields from 1. Field 2, the name, may contain spaces and parentheses, so parsing starts after
    // the last ')'.
    const StringList fields = split(std::string_view(line).substr(line.rfind(')') + 2), ' ');
    const auto get_numeric_field = [&](size_t field_number) {
        return parse_number<int64_t>(fields.at(field_number - 3)).value_or(0);
    };
    // A process whose main thread has exited has state Z, even if other threads (field 20) are still running.
    const char state = fields.at(0) == "Z" && get_numeric_field(20) > 1 ? 'S' : fields.at(0).front();
    return ProcessInfo{.pid = pid,
                       .parent_pid = get_numeric_field(4),
                       .session_id = get_numeric_field(6),
                       .start_ticks = remove_time_namespace_offset(get_numeric_field(22)),
                       .state = state,
                       .is_exiting = (get_numeric_field(9) & exiting_flag) != 0};
}

int64_t get_boot_ticks() {
    timespec time{};
    ::clock_gettime(CLOCK_BOOTTIME, &time);
    return remove_time_namespace_offset(convert_to_ticks(time.tv_sec, time.tv_nsec));
}

std::vector<int64_t> list_child_pids() {
    return read_child_pids(::getpid());
}

std::string format_run_marker(int64_t run_id) {
    return fmt::format("CTQ_RUN={:016x}", run_id);
}

std::vector<int64_t> find_processes_by_argument(std::string_view text) {
    std::vector<int64_t> matches;
    const auto proc_directory = Directory::open("/proc");
    for (const std::string& name : proc_directory ? proc_directory->list_names() : StringList()) {
        // The read limit is large because a long Java class path may precede `text`.
        const auto pid = parse_number<int64_t>(name);
        if (pid && read_small_file("/proc/" + name + "/cmdline", size_t{256} * 1024).contains(text))
            matches.push_back(*pid);
    }
    return matches;
}

void ProcessTable::load_processes() {
    const auto proc_directory = Directory::open("/proc");
    for (const std::string& name : proc_directory ? proc_directory->list_names() : StringList()) {
        const auto pid = parse_number<int64_t>(name);
        const auto process = pid ? read_process_info(*pid) : std::nullopt;
        if (!process) continue;
        processes_.emplace(*pid, *process);
        pids_by_session_.emplace(process->session_id, *pid);
        pids_by_parent_.emplace(process->parent_pid, *pid);
    }
    hidden_children_ = find_hidden_children(::getpid());
    is_loaded_ = true;
}

std::vector<ProcessInfo> ProcessTable::find_hidden_children(int64_t parent_pid) const {
    std::vector<ProcessInfo> children;
    for (const int64_t pid : read_child_pids(parent_pid)) {
        if (const auto child = processes_.contains(pid) ? std::nullopt : find_hidden_process(pid))
            children.push_back(*child);
    }
    return children;
}

std::vector<ProcessInfo> ProcessTable::find_visible_roots(const ProcessTreeSelector& selector,
                                                          bool is_same_session) const {
    std::vector<ProcessInfo> roots;
    const auto [first, end] = pids_by_session_.equal_range(selector.leader_pid);
    for (auto member = first; is_same_session && member != end; ++member)
        roots.push_back(processes_.at(member->second));
    for (const ProcessInfo& known_process : selector.known_processes) {
        const auto process = processes_.find(known_process.pid);
        if (process != processes_.end() && process->second.start_ticks == known_process.start_ticks)
            roots.push_back(process->second);
    }
    if (selector.environment_marker.empty()) return roots;
    for (const auto& [pid, process] : processes_) {
        if (!process.has_exited() && has_marker_or_pipe(process, selector)) roots.push_back(process);
    }
    return roots;
}

std::vector<ProcessInfo> ProcessTable::find_tree(const ProcessTreeSelector& selector) {
    if (!is_loaded_) load_processes();
    const auto leader = processes_.find(selector.leader_pid);
    const bool is_same_session = leader == processes_.end() || selector.start_ticks == 0 ||
                                 leader->second.start_ticks <= selector.start_ticks + start_ticks_tolerance;
    std::vector<ProcessInfo> matches;
    std::set<int64_t> matched_pids;
    const auto add_match = [&](const ProcessInfo& process) {
        if (!process.has_exited() && matched_pids.insert(process.pid).second) matches.push_back(process);
    };
    for (const ProcessInfo& process : find_visible_roots(selector, is_same_session)) add_match(process);
    for (const ProcessInfo& child : hidden_children_) {
        if (is_same_session && child.session_id == selector.leader_pid) add_match(child);
    }
    for (const ProcessInfo& known_process : selector.known_processes) {
        if (processes_.contains(known_process.pid)) continue;
        if (const auto process = find_hidden_process(known_process.pid)) add_match(*process);
    }
    // A breadth-first search, in which `add_match` extends `matches`.
    size_t visited_count = 0;
    while (visited_count < matches.size()) {
        const int64_t parent_pid = matches[visited_count++].pid;
        const auto [first, end] = pids_by_parent_.equal_range(parent_pid);
        for (auto child = first; child != end; ++child) add_match(processes_.at(child->second));
        for (const ProcessInfo& child : find_hidden_children(parent_pid)) add_match(child);
    }
    // A group without a visible member has hidden ones. Their pids are unknown, so the leader's represents them.
    if (matches.empty() && is_same_session && !pids_by_session_.contains(selector.leader_pid) &&
        has_process_group(selector.leader_pid))
        add_match({.pid = selector.leader_pid, .session_id = selector.leader_pid});
    // A hidden process has no start time, and comes last.
    std::ranges::stable_sort(matches, {}, [](const ProcessInfo& process) {
        return process.start_ticks == 0 ? INT64_MAX : process.start_ticks;
    });
    return matches;
}

std::vector<ProcessInfo> find_process_tree(const ProcessTreeSelector& selector) {
    return ProcessTable().find_tree(selector);
}

}  // namespace ctq::os
