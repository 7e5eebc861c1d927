#pragma once

#include <array>
#include <climits>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>

namespace ctq::os {

/// Prefetches items, in order, into a ring buffer. The first few are produced synchronously, so that a small input
/// starts no thread. After that, `fill_item` runs on a producer thread, and `read_next` rethrows its exceptions.
template <class Item>
class ReadAhead {
public:
    /// `fill_item` overwrites a reused item, and returns false at the end of the input.
    explicit ReadAhead(std::function<bool(Item&)> fill_item) : fill_item_(std::move(fill_item)) {}
    ReadAhead(const ReadAhead&) = delete;
    ReadAhead& operator=(const ReadAhead&) = delete;
    ~ReadAhead() {
        update_state([&] { is_finished_ = true; });
        if (thread_.joinable()) thread_.join();
    }

    /// Returns the next item, which is valid until the next call, or null at the end.
    Item* read_next() {
        if (synchronous_reads_remaining_ == 0 && !thread_.joinable()) start_thread();
        if (synchronous_reads_remaining_ > 0) {
            --synchronous_reads_remaining_;
            return fill_item_(synchronous_item_) ? &synchronous_item_ : nullptr;
        }
        std::unique_lock lock(mutex_);
        released_count_ = consumed_count_;
        if (produced_count_ - released_count_ <= ring_capacity / 2) state_changed_.notify_all();
        state_changed_.wait(lock, [&] { return produced_count_ > consumed_count_ || is_finished_; });
        if (produced_count_ > consumed_count_) return &(*ring_)[consumed_count_++ % ring_capacity];
        if (error_) std::rethrow_exception(error_);
        return nullptr;
    }

private:
    static constexpr size_t ring_capacity = 8;
    using Ring = std::array<Item, ring_capacity>;

    void start_thread() {
        ring_ = std::make_unique<Ring>();
        try {
            thread_ = std::thread([this] { run_producer(); });
        } catch (const std::system_error&) {
            // The account has reached its process limit, so continue synchronously.
            synchronous_reads_remaining_ = INT_MAX;
        }
    }

    template <class Mutation>
    void update_state(Mutation mutate) {
        const std::lock_guard lock(mutex_);
        mutate();
        state_changed_.notify_all();
    }

    bool wait_for_free_slot() {
        std::unique_lock lock(mutex_);
        state_changed_.wait(lock, [&] { return produced_count_ - released_count_ < ring_capacity || is_finished_; });
        return !is_finished_;
    }

    void run_producer() {
        try {
            while (wait_for_free_slot() && fill_item_((*ring_)[produced_count_ % ring_capacity]))
                update_state([&] { ++produced_count_; });
        } catch (...) {
            update_state([&] { error_ = std::current_exception(); });
        }
        update_state([&] { is_finished_ = true; });
    }

    std::function<bool(Item&)> fill_item_;
    int synchronous_reads_remaining_ = 6;
    Item synchronous_item_;
    std::unique_ptr<Ring> ring_;
    std::mutex mutex_;
    std::condition_variable state_changed_;
    size_t produced_count_ = 0;
    size_t consumed_count_ = 0;
    size_t released_count_ = 0;
    bool is_finished_ = false;
    std::exception_ptr error_;
    std::thread thread_;
};

}  // namespace ctq::os
