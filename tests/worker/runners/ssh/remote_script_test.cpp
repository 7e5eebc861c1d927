#include "worker/runners/ssh/remote_script.hpp"

#include <doctest/doctest.h>

using namespace ctq;
using namespace ctq::worker;

TEST_CASE("DelimitedOutput finds the end marker at every split point") {
    const std::string marker = RemoteCommand{.run_id = 7}.make_end_marker();
    const std::string command_output = "a\001b" + marker.substr(0, 5) + "\001";
    const std::string stream = command_output + marker + "a daemon's";
    for (size_t split_index = 0; split_index <= stream.size(); ++split_index) {
        DelimitedOutput output(marker);
        std::string text = output.extract_output(stream.substr(0, split_index));
        text += output.extract_output(stream.substr(split_index));
        CHECK(text == command_output);
        CHECK(output.has_ended());
    }
}

TEST_CASE("RemoteStatus parses the script's messages and ignores errors of the fallback login") {
    RemoteStatus status;
    status.parse_stderr(
        "Welcomectq: ready\r\nctq: left 12 13\nctq: ended 3\nControl socket connect(/x): Connection refused\n");
    status.parse_stderr("kex_exchange_identification: Connection closed\nConnection closed by UNKNOWN port 65535\n");
    CHECK(status.is_ready);
    CHECK(status.exit_status == 3);
    CHECK(status.surviving_pids == "12 13");
    CHECK(status.get_last_error() == "Control socket connect(/x): Connection refused");
}
