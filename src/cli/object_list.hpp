#pragma once

#include "cli/input/input.hpp"
#include "cli/options.hpp"

namespace ctq::cli {

/// The option `--objects FILE` with the options that select the file's format, and its alternative `--manifest FILE`.
class ObjectList {
public:
    /// Adds the options to `options`, and returns `--objects`, whose help text is `help`.
    Options::Option& declare_options(Options& options, std::string_view help);

    const std::optional<std::string>& path() const { return manifest_path_ ? manifest_path_ : path_; }
    /// Returns the byte that ends each object, or nothing for a format that cannot be read line by line.
    std::optional<char> get_terminator() const;

    /// Reads `input`, which is the opened `path()`, in the selected format.
    void read_objects(const Input& input, const AddObject& add_object) const;
    /// Opens `path()`, and passes each object to `add_object`. Throws `ErrorKind::invalid_data` if any object is
    /// invalid, with `consequence` at the end of the message.
    void read_inventory(std::string_view consequence, const std::function<void(std::string_view)>& add_object) const;

private:
    std::optional<std::string> path_;
    std::optional<std::string> manifest_path_;
    std::optional<std::string> column_;
    std::optional<std::string> separator_;
    bool is_null_separated_ = false;
};

}  // namespace ctq::cli
