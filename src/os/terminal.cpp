#include "os/terminal.hpp"

#include <sys/ioctl.h>

namespace ctq::os {

unsigned get_terminal_height(int descriptor) {
    winsize size{};
    return ::ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 ? size.ws_row : 24;
}

}  // namespace ctq::os
