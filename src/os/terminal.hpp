#pragma once

namespace ctq::os {

/// Returns the number of rows of the terminal at `descriptor`, or 24 if it reports none.
unsigned get_terminal_height(int descriptor);

}  // namespace ctq::os
