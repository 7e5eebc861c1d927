#include "queue/release_events.hpp"

#include <boost/endian/conversion.hpp>

#include <algorithm>
#include <cstring>
#include <utility>

#include "util/hash.hpp"

namespace ctq {
namespace {

template <class Number>
Number load_little_endian(const char* bytes) {
    Number number = 0;
    std::memcpy(&number, bytes, sizeof number);
    return boost::endian::little_to_native(number);
}

template <class Number>
void store_little_endian(char* bytes, Number number) {
    boost::endian::native_to_little_inplace(number);
    std::memcpy(bytes, &number, sizeof number);
}

}  // namespace

void DeliveryNumberEncoder::add_number(uint32_t partition, uint32_t delivery_number) {
    if (last_numbers_ == nullptr || partition != last_partition_) {
        last_numbers_ = &numbers_by_partition_[partition];
        last_partition_ = partition;
    }
    last_numbers_->push_back(delivery_number);
    has_duplicates_ |= delivery_number != 0 && delivery_number <= max_number_;
    max_number_ = std::max(max_number_, delivery_number);
}

std::string DeliveryNumberEncoder::encode_numbers() const {
    if (!has_duplicates_) return "";
    size_t number_count = 0;
    for (const auto& [partition, numbers] : numbers_by_partition_) number_count += numbers.size();
    std::string encoded(number_count * sizeof(uint32_t) + sizeof(uint64_t), '\0');
    char* end = encoded.data();
    for (const auto& [partition, numbers] : numbers_by_partition_) {
        for (size_t i = 0; i < numbers.size(); ++i, end += sizeof(uint32_t)) store_little_endian(end, numbers[i]);
    }
    store_little_endian<uint64_t>(end, hash_bytes(std::string_view(encoded.data(), end)));
    return encoded;
}

ReleaseEventWriter::ReleaseEventWriter(const Ticket& ticket, Time time, std::string_view encoded_numbers, Sink out,
                                       const WarningHandler& warn)
    : event_writer_({Outcome::released, time, fmt::format("ticket {}", ticket.number)}, std::move(out)) {
    if (encoded_numbers.empty()) return;
    const std::string_view numbers = encoded_numbers.substr(0, encoded_numbers.size() - sizeof(uint64_t));
    if (encoded_numbers.size() >= sizeof(uint64_t) &&
        load_little_endian<uint64_t>(encoded_numbers.data() + numbers.size()) == hash_bytes(numbers)) {
        numbers_ = numbers;
    } else {
        warn(fmt::format("the delivery numbers of ticket {} are corrupt, so its duplicates are recorded as released",
                         ticket.number));
    }
}

void ReleaseEventWriter::add_entry(const Entry& entry, size_t index) {
    constexpr size_t prefetch_distance = 16;
    const size_t number_count = numbers_.size() / sizeof(uint32_t);
    if (index >= number_count) return event_writer_.record_action(entry);
    const auto load_number = [this](size_t i) {
        return load_little_endian<uint32_t>(numbers_.data() + i * sizeof(uint32_t));
    };
    const uint32_t later_number = load_number(std::min(index + prefetch_distance, number_count - 1));
    if (later_number < original_positions_.size()) __builtin_prefetch(&original_positions_[later_number]);
    const uint32_t delivery_number = load_number(index);
    if (delivery_number >= original_positions_.size()) original_positions_.resize(2 * size_t{delivery_number} + 1);
    uint32_t& original_position = original_positions_[delivery_number];
    ++event_count_;
    if (original_position != 0 && delivery_number != 0)
        return event_writer_.add_duplicate(entry, event_count_ - original_position);
    original_position = event_count_;
    event_writer_.record_action(entry);
}

}  // namespace ctq
