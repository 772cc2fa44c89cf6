#include "model/templates/dockerfile.hpp"

#include "model/templates/run_mount.hpp"
#include "model/words.hpp"

namespace berth {
namespace {

constexpr std::size_t max_steps = 1000;
constexpr std::size_t max_words = 1000;
constexpr int max_documents = 64;
constexpr std::size_t max_mounts_in_step = 64;

Error bad_instruction(const std::string& what) { return {Code::invalid_request, what}; }

/// Takes the first word off `text`.
std::string take_word(std::string& text) {
    const std::size_t end = std::min(text.find_first_of(" \t"), text.size());
    std::string word = text.substr(0, end);
    text = trim(std::string_view(text).substr(end));
    return word;
}

/// What is no array of strings is the shell's form, as in `RUN [ -d x ]`.
std::optional<std::vector<std::string>> exec_form(const std::string& text) {
    try {
        if (text.starts_with('[')) return from_json<std::vector<std::string>>(parse_untrusted_json(text));
    } catch (const Error&) {
        return std::nullopt;
    }
    return std::nullopt;
}

struct Document {
    std::string marker;  ///< As in `<<-"EOF"`.
    InlineFile file;
    std::string raw;  ///< Its lines as they were written, with the last.
};

class DockerfileParser {
public:
    explicit DockerfileParser(std::string_view text) : lines_(text_lines(text, "the Dockerfile")) {
        for (std::size_t i = 0; i < lines_.size(); ++i) last_line_with_[trim(lines_[i])] = i;
    }

    std::vector<Step> run_as_trigger(char escape) {
        recipe_ = {.escape = escape, .stages = {{}}};
        if (!next_instruction()) throw bad_instruction("ONBUILD needs an instruction");
        interpret_trigger();
        return std::move(recipe_.stages[0].steps);
    }

    Recipe run() {
        try {
            read_directives();
            while (next_instruction()) interpret("Dockerfile line " + std::to_string(first_line_) + ": ");
        } catch (const Error& error) {
            throw Error(Code::invalid_request, "Dockerfile line " + std::to_string(first_line_) + ": " + error.what());
        }
        if (recipe_.stages.empty()) throw bad_instruction("the Dockerfile has no FROM");
        return std::move(recipe_);
    }

private:
    void read_directives() {
        for (const std::string& line : lines_) {
            ++first_line_;
            const std::vector<std::string> parts = split(line, '=');
            if (!line.starts_with('#') || parts.size() < 2) return;
            const std::string name = to_lower(trim(parts[0].substr(1)));
            const std::string_view value = trim(parts[1]);
            if (name == "escape") {
                if (value != "\\" && value != "`") throw bad_instruction("the escape character must be \\ or `");
                recipe_.escape = value[0];
            } else if (name == "syntax") {
                if (!value.contains("docker/dockerfile"))
                    throw bad_instruction("the syntax " + quote(value) + " is not supported");
            } else if (name != "check") {
                return;
            }
        }
    }

    /// Joins continued lines, and leaves out the comments and blank lines among them.
    bool next_instruction() {
        rest_.clear();
        bool continued = false;
        while (next_line_ < lines_.size()) {
            const std::string& line = lines_[next_line_++];
            const std::string_view trimmed = trim(line);
            if (trimmed.empty() || trimmed.starts_with('#')) continue;
            if (!continued) first_line_ = next_line_;
            continued = trimmed.ends_with(recipe_.escape);
            rest_ += continued ? line.substr(0, line.rfind(recipe_.escape)) : line;
            if (!continued) break;
        }
        rest_ = trim(rest_);
        return !rest_.empty();
    }

    /// Takes the first word off the instruction, without its quotes.
    std::string take_flag() {
        std::string flag;
        std::size_t at = 0;
        for (char quote_mark = 0; at < rest_.size() && (quote_mark != 0 || (rest_[at] != ' ' && rest_[at] != '\t'));
             ++at) {
            const char c = rest_[at];
            if ((c == '"' || c == '\'') && (quote_mark == 0 || quote_mark == c)) {
                quote_mark = quote_mark == 0 ? c : '\0';
            } else {
                flag += c;
            }
        }
        rest_ = trim(std::string_view(rest_).substr(at));
        return flag;
    }

    /// Those that can be repeated go into `step`.
    Flags take_flags(std::initializer_list<std::string_view> known, Step* step = nullptr) {
        constexpr auto switches = std::to_array<std::string_view>({"link", "parents", "unpack", "keep-git-dir"});
        Flags flags;
        while (rest_.starts_with("--")) {
            const std::string flag = take_flag();
            if (flag == "--") break;
            const std::size_t equals = std::min(flag.find('='), flag.size());
            const std::string name = flag.substr(2, equals - 2);
            const std::string value = flag.substr(std::min(equals + 1, flag.size()));
            if (std::ranges::count(known, name) == 0)
                throw bad_instruction("the flag " + quote("--" + name) + " is not supported");
            if (value.empty() && std::ranges::count(switches, name) == 0)
                throw bad_instruction("--" + name + " needs a value after =");
            if (step != nullptr && name == "mount") {
                if (step->mounts.size() == max_mounts_in_step)
                    throw bad_instruction("the instruction has too many mounts");
                step->mounts.push_back(parse_mount_options(value));
            } else if (step != nullptr && name == "exclude") {
                step->excludes.push_back(value);
            } else {
                flags[name] = value;
            }
        }
        if (rest_.empty()) throw bad_instruction("the instruction needs an argument");
        return flags;
    }

    /// `<< EOF` is one word, if a line ends that document. Otherwise it may be a shift, as in `$((1 << 4))`.
    std::vector<std::string> words_with_markers() const {
        std::vector<std::string> words;
        for (std::string& word : split_words(rest_, recipe_.escape)) {
            const std::string_view last = words.empty() ? "" : std::string_view(words.back());
            const std::string_view sign = last.substr(std::min(last.find_first_not_of("0123456789"), last.size()));
            std::string name = word;
            std::erase_if(name, [](char c) { return c == '"' || c == '\'' || c == '\\'; });
            if ((sign == "<<" || sign == "<<-") && last_line_with_.contains(name) &&
                last_line_with_.at(name) >= next_line_) {
                words.back() += " " + word;
            } else {
                words.push_back(std::move(word));
            }
        }
        return words;
    }

    std::vector<Document> take_documents() {
        std::vector<Document> documents;
        for (const std::string& word : words_with_markers()) {
            std::string_view name =
                std::string_view(word).substr(std::min(word.find_first_not_of("0123456789"), word.size()));
            if (!name.starts_with("<<")) continue;
            const bool strips_tabs = name.starts_with("<<-");
            name = trim(name.substr(strips_tabs ? 3 : 2));
            if (name.empty() || name.contains('<')) continue;
            if (documents.size() == max_documents) throw bad_instruction("the instruction has too many here-documents");
            Document& document = documents.emplace_back(word);
            document.file = {
                expand_word(name, variables_in({}), '\\'), {}, name.find_first_of("\"'\\") == std::string_view::npos};
            for (;;) {
                if (next_line_ == lines_.size())
                    throw bad_instruction("the here-document " + quote(word) + " has no end");
                const std::string& line = lines_[next_line_++];
                const std::string content =
                    strips_tabs ? line.substr(std::min(line.find_first_not_of('\t'), line.size())) : line;
                document.raw += line + "\n";
                if (content == document.file.name) break;
                document.file.content.value += content + "\n";
            }
        }
        return documents;
    }

    void read_command(Step& step) {
        const std::optional<std::vector<std::string>> arguments = exec_form(rest_);
        step.words = arguments.value_or(std::vector{rest_});
        step.through_shell = !arguments;
        step.literal = true;
    }

    void read_run(Step& step) {
        step.flags = take_flags({"mount", "network", "security"}, &step);
        const auto require_choice = [&](const std::string& flag, const std::vector<std::string>& choices) {
            if (step.flags.contains(flag) && std::ranges::count(choices, step.flags.at(flag)) == 0)
                throw bad_instruction("--" + flag + " must be one of " + join(choices, ", "));
        };
        require_choice("network", {"default", "none", "host"});
        require_choice("security", {"sandbox", "insecure"});
        read_command(step);
        if (step.words.empty()) throw bad_instruction("RUN needs a command");
        const bool is_one_word = words_with_markers().size() == 1;
        const std::vector<Document> documents = step.through_shell ? take_documents() : std::vector<Document>();
        if (documents.size() == 1 && is_one_word) {
            step.words[0] = documents[0].file.content.value;
            if (step.words[0].starts_with("#!")) step.files.push_back(documents[0].file);
            return;
        }
        if (!documents.empty()) step.words[0] += '\n';
        for (const Document& document : documents) step.words[0] += document.raw;
    }

    void read_copy(Step& step) {
        // --link changes only how Docker caches.
        step.flags =
            step.kind == StepKind::copy
                ? take_flags({"from", "chown", "chmod", "link", "parents", "exclude"}, &step)
                : take_flags({"chown", "chmod", "checksum", "link", "exclude", "unpack", "keep-git-dir"}, &step);
        const std::optional<std::vector<std::string>> listed = exec_form(rest_);
        step.words = listed.value_or(words_with_markers());
        if (step.words.size() < 2) throw bad_instruction("it needs a source and a destination");
        for (Document& document : listed ? std::vector<Document>() : take_documents()) {
            if (step.words.back() == document.marker)
                throw bad_instruction("a here-document cannot be the destination");
            step.words.erase(std::ranges::find(step.words, document.marker));
            step.files.push_back(std::move(document.file));
        }
    }

    void read_env(Step& step) {
        const std::vector<std::string> words = split_words(rest_, recipe_.escape);
        if (!words[0].contains('=')) {
            step.words = {take_word(rest_), rest_};
            if (rest_.empty()) throw bad_instruction("ENV needs NAME=VALUE");
            return;
        }
        for (const std::string& word : words) {
            const std::size_t equals = word.find('=');
            if (equals == 0 || equals == std::string::npos) throw bad_instruction(quote(word) + " is not NAME=VALUE");
            step.words.insert(step.words.end(), {word.substr(0, equals), word.substr(equals + 1)});
        }
    }

    void read_healthcheck(Step& step) {
        // Their timing is for a container's whole life, and a ready check has its own.
        take_flags({"interval", "timeout", "start-period", "start-interval", "retries"});
        const std::string form = to_lower(take_word(rest_));
        if (form != "none" && (form != "cmd" || rest_.empty()))
            throw bad_instruction("HEALTHCHECK needs NONE, or CMD and a command");
        if (form == "cmd") read_command(step);
    }

    void read_from(const std::string& title) {
        const std::string platform = take_flags({"platform"})["platform"];
        const std::vector<std::string> words = split_words(rest_, recipe_.escape);
        if (words.size() != 1 && (words.size() != 3 || to_lower(words[1]) != "as"))
            throw bad_instruction("expected FROM IMAGE [AS NAME]");
        const std::string name = words.size() == 3 ? to_lower(words[2]) : "";
        if (!name.empty() && std::ranges::count(recipe_.stages, name, &Stage::name) != 0)
            throw bad_instruction("another stage is called " + quote(name));
        recipe_.stages.push_back({OriginKind::name, words[0], name, title, {}, platform});
    }

    void count_step() {
        if (++steps_ > max_steps) throw bad_instruction("there are more than " + std::to_string(max_steps) + " steps");
    }

    void read_arguments(const std::string& title) {
        take_flags({});
        for (const std::string& word : split_words(rest_, recipe_.escape)) {
            const std::size_t equals = word.find('=');
            if (equals == 0) throw bad_instruction(quote(word) + " has no name");
            count_step();
            Step step{StepKind::arg, title, {word.substr(0, equals)}};
            if (equals != std::string::npos) step.words.push_back(word.substr(equals + 1));
            (recipe_.stages.empty() ? recipe_.arguments : recipe_.stages.back().steps).push_back(std::move(step));
        }
    }

    void interpret_trigger() {
        std::string instruction = rest_;
        const std::string name = to_lower(take_word(instruction));
        if (name == "onbuild" || name == "from" || name == "maintainer")
            throw bad_instruction("ONBUILD cannot have " + quote(name));
        interpret("ONBUILD ");
    }

    /// The instruction is checked now, and kept as text with its here-documents.
    void read_onbuild(Step& step) {
        step.words = {rest_ + "\n"};
        const std::size_t first_document_line = next_line_;
        recipe_.stages.emplace_back();
        interpret_trigger();
        recipe_.stages.pop_back();
        for (std::size_t i = first_document_line; i < next_line_; ++i) step.words[0] += lines_[i] + "\n";
    }

    void interpret(const std::string& place) {
        const std::string title = place + printable(join(split(rest_, '\t'), " "), 120);
        const std::string written = take_word(rest_);
        const std::string name = to_lower(written);
        if (name == "arg") return read_arguments(title);
        count_step();
        if (name == "from") return read_from(title);
        const std::optional<StepKind> kind = enum_named<StepKind>(name);
        const bool describes = name == "label" || name == "maintainer" || name == "expose";
        if (!kind && !describes) throw bad_instruction(quote(written) + " is no instruction");
        if (recipe_.stages.empty()) throw bad_instruction(written + " comes before the first FROM");
        if (rest_.empty()) throw bad_instruction(written + " needs an argument");
        if (!kind) return;

        Step step{*kind, title};
        switch (*kind) {
            case StepKind::run: read_run(step); break;
            case StepKind::copy:
            case StepKind::add: read_copy(step); break;
            case StepKind::env: read_env(step); break;
            case StepKind::healthcheck: read_healthcheck(step); break;
            case StepKind::onbuild: read_onbuild(step); break;
            case StepKind::volume: step.words = exec_form(rest_).value_or(split_words(rest_, recipe_.escape)); break;
            case StepKind::stopsignal:
            case StepKind::workdir:
            case StepKind::user: step.words = {rest_}; break;
            default: read_command(step);
        }
        if (*kind == StepKind::shell && (step.through_shell || step.words.empty()))
            throw bad_instruction(R"(SHELL needs an array, such as ["/bin/bash", "-c"])");
        if (step.words.size() + step.files.size() + step.excludes.size() > max_words)
            throw bad_instruction("the instruction has too many words");
        recipe_.stages.back().steps.push_back(std::move(step));
    }

    std::vector<std::string> lines_;
    std::map<std::string_view, std::size_t> last_line_with_;
    std::size_t next_line_ = 0;
    std::size_t first_line_ = 0;
    std::size_t steps_ = 0;
    std::string rest_;
    Recipe recipe_;
};

}  // namespace

Recipe parse_dockerfile(std::string_view text) { return DockerfileParser(text).run(); }

std::vector<Step> parse_trigger(std::string_view text, char escape) {
    return DockerfileParser(text).run_as_trigger(escape);
}

}  // namespace berth
