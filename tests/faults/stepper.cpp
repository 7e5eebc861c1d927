// A system call interposer, linked into the `-stepped` test programs. Before each file system call it sends "CALL
// DESCRIPTOR NAME" to the test on the socket $STEP_SOCKET, and waits for an action: 0 to perform the call, an errno to
// fail with, -1 to transfer half of the bytes, or -2 to skip the call and report success.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

constexpr int shorten_transfer = -1;
constexpr int skip_call = -2;

int request_action(const char* call, int descriptor, const char* name) {
    static const int socket = [] {
        const char* socket_text = std::getenv("STEP_SOCKET");
        const int inherited_fd = socket_text == nullptr ? -1 : std::stoi(socket_text);
        ::fcntl(inherited_fd, F_SETFD, FD_CLOEXEC);
        return inherited_fd;
    }();
    int action = 0;
    if (::dprintf(socket, "%s %d %s\n", call, descriptor, name) < 0 || ::read(socket, &action, sizeof action) <= 0)
        std::abort();
    return action;
}

/// Performs the action that the test requests for `call`. The argument of `call_real` is whether to shorten the
/// transfer.
template <class RealCall>
auto intercept_call(const char* call, int descriptor, const char* name, RealCall call_real)
    -> decltype(call_real(false)) {
    const int action = request_action(call, descriptor, name);
    if (action == skip_call) return 0;
    if (action <= 0) return call_real(action == shorten_transfer);
    errno = action;
    return -1;
}

size_t get_transfer_size(size_t size, bool is_shortened) {
    return is_shortened ? (size + 1) / 2 : size;
}

}  // namespace

// The linker's --wrap option fixes these names, and the macro's parameter lists cannot be parenthesized.
// NOLINTBEGIN(clang-diagnostic-reserved-identifier, bugprone-macro-parentheses, readability-identifier-naming)
#define STEPPED(Result, call, parameters, arguments, name)                                                  \
    extern "C" Result __real_##call parameters;                                                             \
    extern "C" Result __wrap_##call parameters {                                                            \
        return intercept_call(#call, fd, name,                                                              \
                              [&]([[maybe_unused]] bool is_shortened) { return __real_##call arguments; }); \
    }

STEPPED(int, openat, (int fd, const char* name, int flags, mode_t mode), (fd, name, flags, mode), name)
STEPPED(ssize_t, pread, (int fd, void* data, size_t size, off_t offset),
        (fd, data, get_transfer_size(size, is_shortened), offset), "")
STEPPED(ssize_t, pwrite, (int fd, const void* data, size_t size, off_t offset),
        (fd, data, get_transfer_size(size, is_shortened), offset), "")
STEPPED(int, fsync, (int fd), (fd), "")
STEPPED(int, ftruncate, (int fd, off_t size), (fd, size), "")
STEPPED(int, fallocate, (int fd, int mode, off_t offset, off_t size), (fd, mode, offset, size), "")
STEPPED(int, linkat, (int fd, const char* from, int to_fd, const char* to, int flags), (fd, from, to_fd, to, flags), to)
STEPPED(int, unlinkat, (int fd, const char* name, int flags), (fd, name, flags), name)
STEPPED(int, renameat, (int fd, const char* from, int to_fd, const char* to), (fd, from, to_fd, to), to)
STEPPED(int, mkdirat, (int fd, const char* name, mode_t mode), (fd, name, mode), name)
STEPPED(int, fchmod, (int fd, mode_t mode), (fd, mode), "")
STEPPED(int, fstatat, (int fd, const char* name, struct stat* status, int flags), (fd, name, status, flags), name)
STEPPED(ssize_t, getdents64, (int fd, void* data, size_t size), (fd, data, size), "")
// NOLINTEND(clang-diagnostic-reserved-identifier, bugprone-macro-parentheses, readability-identifier-naming)
