#include "os/system.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <boost/filesystem/operations.hpp>
#include <csignal>
#include <cstring>
#include <memory_resource>
#include <thread>

#include "os/account.hpp"
#include "os/directory.hpp"
#include "util/pages.hpp"

namespace ctq::os {
namespace {

/// Backs large allocations with huge pages. Otherwise page faults and TLB misses dominate random access to a large
/// table.
class HugePageResource final : public std::pmr::memory_resource {
    static constexpr size_t page_size = huge_page_size;

    static size_t round_up_to_page(size_t size) { return (size + page_size - 1) / page_size * page_size; }

    void* do_allocate(size_t size, size_t alignment) override {
        if (size < page_size) return std::pmr::new_delete_resource()->allocate(size, alignment);
        // Only an aligned range gets huge pages, so map one extra page and unmap the unaligned ends.
        size = round_up_to_page(size);
        void* mapped = ::mmap(nullptr, size + page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mapped == MAP_FAILED) throw std::bad_alloc();
        const size_t leading_bytes = -reinterpret_cast<uintptr_t>(mapped) % page_size;
        char* start = static_cast<char*>(mapped) + leading_bytes;
        if (leading_bytes > 0) ::munmap(mapped, leading_bytes);
        ::munmap(start + size, page_size - leading_bytes);
        ::madvise(start, size, MADV_HUGEPAGE);
        return start;
    }

    void do_deallocate(void* start, size_t size, size_t alignment) override {
        if (size < page_size) return std::pmr::new_delete_resource()->deallocate(start, size, alignment);
        ::munmap(start, round_up_to_page(size));
    }

    bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

}  // namespace

void initialize_process() {
    static HugePageResource huge_pages;
    std::pmr::set_default_resource(&huge_pages);
    // malloc reuses buffers below 3 MiB, such as enqueue blocks and history segments, and unmaps larger ones on free.
    ::mallopt(M_MMAP_THRESHOLD, 3 << 20);
    ::mallopt(M_TRIM_THRESHOLD, 16 << 20);
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    std::signal(SIGCHLD, SIG_DFL);
    // Fill each closed standard descriptor with an O_PATH placeholder. Otherwise a queue file could get its number and
    // receive the output; writes to the placeholder still fail.
    for (int descriptor = 0; descriptor <= standard_error; ++descriptor) {
        if (::fcntl(descriptor, F_GETFD) < 0) ::open("/dev/null", O_PATH);
    }
}

void raise_open_file_limit() {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 16384));
    ::setrlimit(RLIMIT_NOFILE, &limit);
}

Time now() {
    return std::chrono::time_point_cast<Duration>(std::chrono::system_clock::now());
}

void sleep_for(std::chrono::microseconds duration) {
    std::this_thread::sleep_for(duration);
}

std::vector<bool> wait_readable(const std::vector<int>& descriptors, Duration timeout,
                                const std::vector<int>& writable_descriptors) {
    std::vector<pollfd> poll_entries(descriptors.size());
    for (size_t i = 0; i < poll_entries.size(); ++i) poll_entries[i] = {descriptors[i], POLLIN, 0};
    for (const int descriptor : writable_descriptors) poll_entries.push_back({descriptor, POLLOUT, 0});
    ::poll(poll_entries.data(), poll_entries.size(), static_cast<int>(std::clamp<Duration>(timeout, 0ms, 24h).count()));
    std::vector<bool> ready(descriptors.size());
    for (size_t i = 0; i < ready.size(); ++i) ready[i] = poll_entries[i].revents != 0;
    return ready;
}

uint64_t generate_random_number() {
    uint64_t number = 0;
    if (::getentropy(&number, sizeof number) != 0) throw_errno("get", "random bytes");
    return number;
}

std::optional<std::string> get_env(const char* name) {
    const char* value = std::getenv(name);
    return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

void set_env(const char* name, const std::string& value) {
    if ((value.empty() ? ::unsetenv(name) : ::setenv(name, value.c_str(), 1)) != 0) throw_errno("set", name);
}

std::string get_host_name() {
    utsname system_info{};
    ::uname(&system_info);
    return system_info.nodename;
}

std::string get_account_name() {
    static const auto account = find_local_account(::geteuid());
    if (account) return account->name;
    // The variables avoid the cost of starting getent. They are not authenticated, so the uid is added.
    if (const auto login_name = get_env("USER").or_else([] { return get_env("LOGNAME"); }))
        return fmt::format("{} (uid {})", *login_name, ::geteuid());
    const std::string& name = find_own_account_name();
    return name.empty() ? fmt::format("unknown (uid {})", ::geteuid()) : name;
}

int64_t get_pid() {
    return ::getpid();
}

std::string get_temporary_directory() {
    return get_env("TMPDIR").value_or("/tmp");
}

std::string get_executable_path() {
    return boost::filesystem::read_symlink("/proc/self/exe").string();
}

std::string create_private_directory() {
    std::string path = (get_temporary_directory().size() < 50 ? get_temporary_directory() : "/tmp") + "/ctq-XXXXXX";
    if (::mkdtemp(path.data()) == nullptr) throw_errno("create", path);
    return boost::filesystem::absolute(path).string();
}

bool is_owned_by_current_user(const std::string& path) {
    struct stat status{};
    return ::lstat(path.c_str(), &status) == 0 && status.st_uid == ::geteuid();
}

size_t get_max_argument_bytes() {
    // Linux caps the arguments and environment at 6 MiB, regardless of the stack limit.
    const size_t limit = std::min(static_cast<size_t>(::sysconf(_SC_ARG_MAX)), size_t{6} << 20);
    size_t used_bytes = size_t{32} * 1024;
    for (char** variable = environ; *variable != nullptr; ++variable)
        used_bytes += std::strlen(*variable) + 1 + sizeof(char*);
    return limit - std::min(limit, used_bytes);
}

size_t count_free_descriptors() {
    const auto descriptor_directory = Directory::open("/proc/self/fd");
    const auto limit = static_cast<size_t>(::sysconf(_SC_OPEN_MAX));
    return limit - std::min(limit, descriptor_directory ? descriptor_directory->list_names().size() : 0);
}

unsigned count_usable_cores() {
    cpu_set_t cores;
    return ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? static_cast<unsigned>(CPU_COUNT(&cores)) : 1;
}

bool is_terminal(int descriptor) {
    return ::isatty(descriptor) == 1;
}

unsigned get_terminal_width(int descriptor) {
    winsize size{};
    return ::ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace ctq::os
