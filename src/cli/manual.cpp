#include "cli/manual.hpp"

#include "base/version.hpp"
#include "cli/terminal/output.hpp"

namespace berth::cli {
namespace {

constexpr const char* bash_script = R"sh(_berth() {
    mapfile -t COMPREPLY < <("${COMP_WORDS[0]}" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _berth berth)sh";

constexpr const char* zsh_script = R"sh(#compdef berth
_berth() {
    local -a found=(${(f)"$("${words[1]}" __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    compadd -a found || _files
}
if [[ $funcstack[1] == _berth ]]; then _berth "$@"; else compdef _berth berth; fi)sh";

constexpr const char* fish_script = R"sh(function __berth_complete
    set -l words (commandline -opc)
    set -l last (commandline -ct)
    $words[1] __complete $words[2..] "$last" 2>/dev/null
end
complete -c berth -a '(__berth_complete)')sh";

using Entries = std::vector<std::pair<std::string, std::string>>;

struct Page {
    std::string usage;
    std::string text;
    Entries options;
};

std::vector<const CLI::App*> commands_of(const CLI::App& parent) {
    return parent.get_subcommands([](const CLI::App* command) { return !command->get_group().empty(); });
}

std::string spelling_of(const CLI::Option& option) {
    std::vector<std::string> names;
    for (const std::string& name : option.get_snames()) names.push_back("-" + name);
    for (const std::string& name : option.get_lnames()) names.push_back("--" + name);
    const std::string type = option.get_type_name();
    // What a validator adds comes after a colon.
    const std::string value = type.starts_with("HOST:") || type.starts_with("VOLUME:") ? type : split(type, ':')[0];
    return join(names, ", ") + (value.empty() ? "" : " " + value);
}

void collect_pages(const CLI::App& parent, const std::string& prefix, std::vector<Page>& pages) {
    for (const CLI::App* command : commands_of(parent)) {
        const std::string name = prefix + " " + command->get_name();
        Page page{name, command->get_description() + "."};
        for (const std::string& line : split(command->get_footer(), '\n')) {
            if (!line.empty() && command->get_footer() != parent.get_footer()) page.text += " " + line;
        }
        for (const CLI::Option* option : command->get_options()) {
            const bool is_common = option->get_group() == settings_group || option->check_lname("json") ||
                                   option == command->get_help_ptr();
            if (is_common || option->get_group().empty()) continue;
            std::string spelling = spelling_of(*option);
            if (option->get_positional()) {
                spelling = server::variable_of(option->get_name(true)).substr(6) +
                           (option->get_items_expected_max() > 1 ? "..." : "");
                page.usage += option->get_required() ? " " + spelling : " [" + spelling + "]";
            }
            page.options.emplace_back(spelling, option->get_description());
        }
        if (command->get_prefix_command()) page.usage += " -- COMMAND...";
        pages.push_back(std::move(page));
        collect_pages(*command, name, pages);
    }
}

std::string escaped(std::string_view text, const std::map<char, std::string>& replacements) {
    std::string out;
    for (const char c : text) out += replacements.contains(c) ? replacements.at(c) : std::string(1, c);
    return out;
}

std::string markdown(const CLI::App& app, const std::vector<Page>& pages) {
    std::string out = "# Command reference\n\n<!-- The output of `berth manual markdown`. -->\n\n" + app.get_footer() +
                      " Each takes `--json`, `--help` and [settings](configuration.md). A default is in brackets.\n";
    for (const Page& page : pages) {
        out += "\n## `" + page.usage + "`\n\n" + page.text + "\n";
        if (!page.options.empty()) out += "\n| Option | Meaning |\n|---|---|\n";
        for (const auto& [spelling, help] : page.options)
            out += "| `" + escaped(spelling, {{'|', "\\|"}}) + "` | " + escaped(help, {{'|', "\\|"}, {'*', "\\*"}}) +
                   " |\n";
    }
    return out;
}

std::string man_page(const CLI::App& app, const std::vector<Page>& pages) {
    const auto line = [](const std::string& text) {
        return "\\&" + escaped(text, {{'\\', "\\e"}, {'-', "\\-"}}) + "\n";
    };
    const auto entry = [&](const std::string& term, const std::string& text) {
        return ".TP\n.B " + line(term) + line(text);
    };
    std::string out = std::string(R"(.TH BERTH 1 "" "Berth )") + version +
                      "\"\n.SH NAME\nberth \\- microVM sandboxes for AI agents\n" +
                      ".SH SYNOPSIS\n.B berth\nCOMMAND [OPTION...]\n.SH DESCRIPTION\n" + line(app.get_description()) +
                      line(app.get_footer()) + line("Each takes --json and --help.") + ".SH COMMANDS\n";
    for (const Page& page : pages) {
        out += ".SS " + line(page.usage) + line(page.text);
        for (const auto& [spelling, help] : page.options) out += entry(spelling, help);
    }
    out += ".SH SETTINGS\n" +
           line("Each is a flag, a BERTH_* variable and a key of berth.toml, in that order of precedence.");
    for (const CLI::Option* option : app.get_subcommand("serve")->get_options()) {
        if (option->get_group() == settings_group) out += entry(spelling_of(*option), option->get_description());
    }
    return out + ".SH FILES\n" + entry("/etc/berth/berth.toml", "Settings") + entry("/var/lib/berth", "All state") +
           entry("/usr/share/doc/berth", "The whole manual");
}

}  // namespace

void add_manual_commands(SharedOptions& shared, CLI::App& app) {
    const auto choice = std::make_shared<std::string>();
    const auto print_manual = [&app, choice] {
        std::vector<Page> pages;
        collect_pages(app, "berth", pages);
        write_output(STDOUT_FILENO, *choice == "man" ? man_page(app, pages) : markdown(app, pages));
        return 0;
    };
    shared.add_command(app, "manual", "Print the reference of all commands", print_manual)
        .add_option("format", *choice, "man or markdown [markdown]")
        ->check(CLI::IsMember({"man", "markdown"}));
    const auto print_script = [choice] {
        print_line(
            std::map<std::string, const char*>{{"bash", bash_script}, {"zsh", zsh_script}, {"fish", fish_script}}.at(
                *choice));
        return 0;
    };
    shared.add_command(app, "completion", "Print a script that completes commands and options", print_script)
        .footer("Use it as: source <(berth completion bash)")
        ->add_option("shell", *choice, "bash, zsh or fish")
        ->required()
        ->check(CLI::IsMember({"bash", "zsh", "fish"}));
}

int print_completions(const CLI::App& app, const std::vector<std::string>& words) {
    if (words.empty() || std::find(words.begin(), words.end() - 1, "--") != words.end() - 1) return 0;
    const CLI::App* command = &app;
    for (const std::string& word : std::span(words).first(words.size() - 1)) {
        const std::vector<const CLI::App*> below = commands_of(*command);
        const auto named = std::ranges::find_if(below, [&](const CLI::App* one) { return one->check_name(word); });
        if (named != below.end()) command = *named;
    }
    std::vector<std::string> choices;
    for (const CLI::App* one : commands_of(*command)) choices.push_back(one->get_name());
    for (const CLI::Option* option : command->get_options()) {
        for (const std::string& name :
             words.back().starts_with('-') ? option->get_lnames() : std::vector<std::string>())
            choices.push_back("--" + name);
    }
    for (const std::string& choice : choices) {
        if (choice.starts_with(words.back())) print_line(choice);
    }
    return 0;
}

}  // namespace berth::cli
