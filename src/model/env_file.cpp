#include "model/env_file.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "model/words.hpp"

namespace berth {
namespace {

bool is_variable_name(std::string_view name) {
    return !name.empty() && (name[0] < '0' || name[0] > '9') &&
           to_lower(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
}

/// Nothing if its quote is not closed yet. Throws if anything but a comment follows that.
std::optional<std::string> unquote(std::string_view written) {
    const std::string_view text = trim(written);
    if (!text.starts_with('"') && !text.starts_with('\''))
        return std::string(trim(written.substr(0, std::min(written.find(" #"), written.find("\t#")))));
    std::string value;
    for (std::size_t i = 1; i < text.size(); ++i) {
        if (text[i] == text[0]) {
            const std::string_view rest = trim(text.substr(i + 1));
            if (!rest.empty() && !rest.starts_with('#'))
                throw Error(Code::invalid_request, "there is text after the closing quote");
            return value;
        }
        const bool escaped = text[0] == '"' && text[i] == '\\' && i + 1 < text.size() &&
                             std::string_view("n\"\\$").contains(text[i + 1]);
        if (escaped) ++i;
        value += escaped && text[i] == 'n' ? '\n' : text[i];
    }
    return std::nullopt;
}

}  // namespace

std::vector<std::string> parse_env_file(std::string_view text, const std::string& source) {
    const std::vector<std::string> lines = text_lines(text, source);
    std::vector<std::string> pairs;
    for (std::size_t next = 0; next < lines.size();) {
        const std::size_t number = next + 1;
        const std::string& line = lines[next++];
        if (trim(line).empty() || trim(line).starts_with('#')) continue;
        try {
            const std::size_t equals = line.find('=');
            std::string_view name = trim(std::string_view(line).substr(0, equals));
            if (name.starts_with("export ") || name.starts_with("export\t")) name = trim(name.substr(7));
            if (!is_variable_name(name))
                throw Error(Code::invalid_request, "expected NAME=VALUE, with letters, digits and _ in the name");
            pairs.emplace_back(name);
            if (equals == std::string::npos) {
                const char* own = ::secure_getenv(pairs.back().c_str());
                if (own == nullptr)
                    throw Error(Code::invalid_request, "there is no =, and no variable of that name is set here");
                pairs.back().append("=").append(own);
                continue;
            }
            std::optional<std::string> value;
            for (std::string written = line.substr(equals + 1); !(value = unquote(written));
                 written += "\n" + lines[next++]) {
                if (next == lines.size()) throw Error(Code::invalid_request, "a quote is not closed");
            }
            pairs.back() += "=" + *value;
        } catch (const Error& error) {
            throw Error(Code::invalid_request, source + ", line " + std::to_string(number) + ": " + error.what());
        }
    }
    return pairs;
}

}  // namespace berth
