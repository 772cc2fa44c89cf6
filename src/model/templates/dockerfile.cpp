#include "model/templates/dockerfile.hpp"

#include "model/words.hpp"

namespace berth {
namespace {

constexpr std::size_t max_steps = 1000;
constexpr std::size_t max_words = 1000;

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
    explicit DockerfileParser(std::string_view text) : lines_(text_lines(text, "the Dockerfile")) {}

    Recipe run() {
        try {
            read_directives();
            while (next_instruction()) interpret();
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

    std::map<std::string, std::string> take_flags(std::initializer_list<std::string_view> known) {
        std::map<std::string, std::string> flags;
        while (rest_.starts_with("--")) {
            const std::string flag = take_word(rest_);
            const std::size_t equals = std::min(flag.find('='), flag.size());
            const std::string name = flag.substr(2, equals - 2);
            if (std::ranges::count(known, name) == 0)
                throw bad_instruction("the flag " + quote("--" + name) + " is not supported");
            if (equals + 1 >= flag.size() && name != "link")
                throw bad_instruction("--" + name + " needs a value after =");
            flags[name] = flag.substr(std::min(equals + 1, flag.size()));
        }
        if (rest_.empty()) throw bad_instruction("the instruction needs an argument");
        return flags;
    }

    std::vector<Document> take_documents() {
        std::vector<Document> documents;
        for (const std::string& word : split_words(rest_, recipe_.escape)) {
            std::string_view name =
                std::string_view(word).substr(std::min(word.find_first_not_of("0123456789"), word.size()));
            if (!name.starts_with("<<")) continue;
            const bool strips_tabs = name.starts_with("<<-");
            name.remove_prefix(strips_tabs ? 3 : 2);
            if (name.empty() || name.contains('<')) continue;
            if (documents.size() == 64) throw bad_instruction("the instruction has too many here-documents");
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
        take_flags({});
        read_command(step);
        if (step.words.empty()) throw bad_instruction("RUN needs a command");
        const std::vector<Document> documents = step.through_shell ? take_documents() : std::vector<Document>();
        if (documents.size() == 1 && documents[0].marker == rest_) {
            step.words[0] = documents[0].file.content.value;
            if (step.words[0].starts_with("#!")) step.files.push_back(documents[0].file);
            return;
        }
        if (!documents.empty()) step.words[0] += '\n';
        for (const Document& document : documents) step.words[0] += document.raw;
    }

    void read_copy(Step& step) {
        // --link changes only how Docker caches.
        step.flags = step.kind == StepKind::copy ? take_flags({"from", "chown", "chmod", "link"})
                                                 : take_flags({"chown", "chmod", "checksum", "link"});
        const std::optional<std::vector<std::string>> listed = exec_form(rest_);
        step.words = listed.value_or(split_words(rest_, recipe_.escape));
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
        if (!platform.empty() && !platform.starts_with("linux/amd64") && !platform.contains("PLATFORM"))
            throw bad_instruction("the only platform is linux/amd64");
        const std::vector<std::string> words = split_words(rest_, recipe_.escape);
        if (words.size() != 1 && (words.size() != 3 || to_lower(words[1]) != "as"))
            throw bad_instruction("expected FROM IMAGE [AS NAME]");
        const std::string name = words.size() == 3 ? to_lower(words[2]) : "";
        if (!name.empty() && std::ranges::count(recipe_.stages, name, &Stage::name) != 0)
            throw bad_instruction("another stage is called " + quote(name));
        recipe_.stages.push_back({OriginKind::name, words[0], name, title});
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

    void interpret() {
        const std::string title = "Dockerfile line " + std::to_string(first_line_) + ": " + printable(rest_, 120);
        const std::string written = take_word(rest_);
        const std::string name = to_lower(written);
        if (name == "arg") return read_arguments(title);
        count_step();
        if (name == "from") return read_from(title);
        const std::optional<StepKind> kind = enum_named<StepKind>(name);
        const bool describes = name == "label" || name == "maintainer" || name == "expose";
        if (name == "volume" || name == "onbuild" || name == "stopsignal")
            throw bad_instruction(written + " is not supported");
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
            case StepKind::workdir:
            case StepKind::user: step.words = {rest_}; break;
            default: read_command(step);
        }
        if (*kind == StepKind::shell && (step.through_shell || step.words.empty()))
            throw bad_instruction(R"(SHELL needs an array, such as ["/bin/bash", "-c"])");
        if (step.words.size() + step.files.size() > max_words)
            throw bad_instruction("the instruction has too many words");
        recipe_.stages.back().steps.push_back(std::move(step));
    }

    std::vector<std::string> lines_;
    std::size_t next_line_ = 0;
    std::size_t first_line_ = 0;
    std::size_t steps_ = 0;
    std::string rest_;
    Recipe recipe_;
};

}  // namespace

Recipe parse_dockerfile(std::string_view text) { return DockerfileParser(text).run(); }

}  // namespace berth
