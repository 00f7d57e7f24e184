#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

/// What the names of a repository's or a folder's files say of the GGUF models among them.
namespace troupe {

/// Whether the name ends in .gguf, in any case.
bool is_gguf_name(std::string_view name);

/// Whether UD- comes before `tag` in the name. The tag then prefers the same name without it.
bool is_ud_variant(const std::string& name, const std::string& tag);

/// Turns the name of a part, such as m-00002-of-00003.gguf, into m.gguf. Other names stay.
std::string unsplit_name(const std::string& name);

/// The names of all the parts of the model that `name` is one part of, or else `name` alone.
/// Throws std::runtime_error if `has` is false for one of the parts.
std::vector<std::string> gguf_parts_of(const std::string& name,
                                       const std::function<bool(const std::string&)>& has);

/// Whether these are the files of a safetensors model, which is served unless a tag is given.
bool has_safetensors_model(const std::function<bool(const std::string&)>& has);

/// Returns the parts of the one model among `files` that `tag` names, or of the default model if
/// `tag` is empty. A tag is a whole token of a file's path in any case, or else the path itself.
/// A whole file is preferred to parts of the same name.
/// Otherwise throws std::runtime_error with `list_gguf_choices`.
std::vector<std::string> choose_gguf(const std::vector<std::string>& files, const std::string& tag,
                                     const std::string& source);

/// Names each model among `files` by `source`, a colon and a tag that picks that model alone.
/// A space comes before each name.
std::string list_gguf_choices(const std::vector<std::string>& files, const std::string& source);

/// Returns `word` as it must be typed in a shell.
std::string shell_quoted(const std::string& word);

} // namespace troupe
