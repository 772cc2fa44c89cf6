#include "store/sql/sealing.hpp"

#include "store/sql/keyring.hpp"

namespace berth::store {
namespace {

constexpr std::array sealed_parts{"/env",
                                  "/spec/env",
                                  "/command/argv",
                                  "/command/env",
                                  "/command/stdin_base64",
                                  "/spec/network/policy/credential_rules",
                                  "/input/patch/network/policy/credential_rules",
                                  "/input/children",
                                  "/network_policy/credential_rules",
                                  "/source_text",
                                  "/source_settings",
                                  "/fingerprint"};

bool is_empty(const json::value& part) {
    return part.is_null() || part == json::object() || part == json::array() || part == json::string();
}

std::string label_of(const json::object& record) {
    const json::value* id = record.if_contains("id");
    return id != nullptr ? "record " + from_json<std::string>(*id) : "record";
}

/// `key` is the columns that name a row.
void reseal_table(Sql& sql, const std::string& table, const std::string& column, const std::vector<std::string>& key,
                  const std::string& condition = "") {
    const std::string update = "UPDATE " + table + " SET " + column + " = ? WHERE " + join(key, " = ? AND ") + " = ?";
    const std::string select = "SELECT " + column + ", " + join(key, ", ") + " FROM " + table + condition;
    for (Row& row : sql.run(select)) {
        std::string text = seal_record(sql, open_record(sql, row.text()));
        if (text == row.text()) continue;
        row.values[0] = std::move(text);
        sql.run(update, row.values);
    }
}

}  // namespace

std::string seal_record(Sql& sql, json::value record) {
    json::object parts;
    for (const char* pointer : sealed_parts) {
        boost::system::error_code absent;
        json::value* part = record.find_pointer(pointer, absent);
        if (part != nullptr && !is_empty(*part)) parts[pointer] = std::exchange(*part, nullptr);
    }
    json::object& members = record.as_object();
    if (!parts.empty()) members["sealed"] = to_json(sql.keyring->seal(to_text(parts), label_of(members)));
    return to_text(record);
}

json::value open_record(Sql& sql, std::string_view text) {
    json::value record = parse_json(text);
    json::object& members = record.as_object();
    if (!members.contains("sealed")) return record;
    json::value parts = parse_json(sql.keyring->open(from_json<Sealed>(members["sealed"]), label_of(members)));
    members.erase("sealed");
    for (auto& part : parts.as_object()) record.at_pointer(part.key()) = std::move(part.value());
    return record;
}

void reseal_records(Sql& sql) {
    for (const char* table : {"sandboxes", "snapshots", "sessions"}) reseal_table(sql, table, "record", {"id"});
    reseal_table(sql, "operations", "record", {"id"},
                 " WHERE record LIKE '%credential_rules%' OR record LIKE '%\"sealed\"%'");
    // Schema 8's migration comes before this table.
    if (sql.has_table("build_sources")) reseal_table(sql, "build_sources", "record", {"build_id"});
    reseal_table(sql, "templates", "record", {"org_id", "name"});
    reseal_table(sql, "idempotency", "fingerprint", {"org_id", "scope_hash"});
}

}  // namespace berth::store
