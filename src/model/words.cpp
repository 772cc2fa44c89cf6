#include "model/words.hpp"

#include "base/fs/files.hpp"

namespace berth {
namespace {

constexpr std::size_t max_expansion = 256 * kib;

class Expander {
public:
    Expander(std::string_view text, const Variables& variables, char escape, bool in_document)
        : whole_(text), rest_(text), variables_(variables), escape_(escape), in_document_(in_document) {}

    /// Up to the `}` that ends a variable's word, if `depth` says that it is in one.
    std::string run(int depth) {
        if (depth > 16) throw mistake("nests too deeply");
        std::string result;
        char quote_mark = 0;
        while (!rest_.empty()) {
            const char c = take();
            if (c == '}' && depth > 0 && quote_mark == 0) return result;
            if (!in_document_ && (c == '"' || c == '\'') && (quote_mark == 0 || quote_mark == c)) {
                quote_mark = quote_mark == 0 ? c : '\0';
            } else if (c == escape_ && quote_mark != '\'' && escapes(quote_mark)) {
                result += take();
            } else if (c == '$' && quote_mark != '\'') {
                result += variable(depth);
            } else {
                result += c;
            }
        }
        if (quote_mark != 0) throw mistake("has a quote that is not closed");
        if (depth > 0) throw mistake("has a ${ that is not closed");
        return result;
    }

private:
    Error mistake(const std::string& what) const { return {Code::invalid_request, quote(whole_) + " " + what}; }

    char take() {
        const char c = rest_.front();
        rest_.remove_prefix(1);
        return c;
    }

    bool skip(char c) { return rest_.starts_with(c) && take() == c; }

    bool escapes(char quote_mark) const {
        if (rest_.empty()) return false;
        return (quote_mark == 0 && !in_document_) || rest_[0] == '$' || rest_[0] == escape_ || rest_[0] == quote_mark;
    }

    std::string variable(int depth) {
        const bool braced = skip('{');
        std::string name;
        while (!rest_.empty() && (std::isalnum(static_cast<unsigned char>(rest_[0])) != 0 || rest_[0] == '_'))
            name += take();
        if (name.empty() && !braced) return "$";
        if (name.empty()) throw mistake("has a ${ without a name");
        const std::string* found = variables_(name);
        std::string value = found == nullptr ? "" : *found;
        spent_ += value.size();
        if (spent_ > max_expansion) throw mistake("grows too long");
        if (!braced || skip('}')) return value;

        const bool is_set = skip(':') ? !value.empty() : found != nullptr;
        if (rest_.empty()) throw mistake("has a ${ that is not closed");
        const char operation = take();
        if (operation != '-' && operation != '+' && operation != '?')
            throw mistake("has a substitution that is not supported: use ${NAME}, :-, :+ or :?");
        const std::string word = run(depth + 1);
        if (operation == '+') return is_set ? word : "";
        if (operation == '?' && !is_set) throw mistake("needs " + name + " to be set");
        return is_set ? value : word;
    }

    std::string_view whole_;
    std::string_view rest_;
    const Variables& variables_;
    char escape_;
    bool in_document_;
    std::size_t spent_ = 0;
};

}  // namespace

std::vector<std::string> text_lines(std::string_view text, const std::string& source) {
    std::vector<std::string> lines;
    for (const std::string& line : split(without_byte_order_mark(text, source), '\n'))
        std::ranges::move(split(line.substr(0, line.find_last_not_of('\r') + 1), '\r'), std::back_inserter(lines));
    return lines;
}

std::vector<std::string> split_words(std::string_view text, char escape) {
    std::vector<std::string> words(1);
    char quote_mark = 0;
    for (std::size_t i = 0; i < text.size(); ++i) {
        const char c = text[i];
        if ((c == ' ' || c == '\t') && quote_mark == 0) {
            if (!words.back().empty()) words.emplace_back();
            continue;
        }
        words.back() += c;
        if (c == escape && quote_mark != '\'' && i + 1 < text.size()) {
            words.back() += text[++i];
        } else if ((c == '"' || c == '\'') && (quote_mark == 0 || quote_mark == c)) {
            quote_mark = quote_mark == 0 ? c : '\0';
        }
    }
    if (words.back().empty()) words.pop_back();
    return words;
}

Variables variables_in(std::vector<const Environment*> layers) {
    return [layers = std::move(layers)](const std::string& name) -> const std::string* {
        for (const Environment* layer : layers) {
            if (const auto found = layer->find(name); found != layer->end()) return &found->second;
        }
        return nullptr;
    };
}

std::string expand_word(std::string_view word, const Variables& variables, char escape, bool in_document) {
    return Expander(word, variables, escape, in_document).run(0);
}

}  // namespace berth
