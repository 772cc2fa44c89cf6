// Running SQL, whatever the engine. Values travel only as parameters, written `?`.
#pragma once

#include <variant>

#include "base/async.hpp"
#include "base/files.hpp"

namespace berth::store {

using Value = std::variant<std::monostate, std::int64_t, std::string>;

struct Row {
    std::vector<Value> values;

    const std::string& text(std::size_t column = 0) const { return std::get<std::string>(values.at(column)); }
    std::optional<std::int64_t> integer(std::size_t column = 0) const {
        const auto* number = std::get_if<std::int64_t>(&values.at(column));
        return number != nullptr ? std::optional(*number) : std::nullopt;
    }
};

/// One connection. Its calls block.
class Sql {
public:
    virtual ~Sql() = default;
    virtual std::vector<Row> run(const std::string& statement, const std::vector<Value>& parameters) = 0;
    std::vector<Row> run(const std::string& statement) { return run(statement, {}); }

    /// Whether a commit waits for the disk. One that does not still survives a crash of the process.
    virtual void set_durable(bool durable) = 0;
};

std::unique_ptr<Sql> open_sqlite(const Path& file);

}  // namespace berth::store
