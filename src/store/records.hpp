// Reading rows that hold a record.
#pragma once

#include "store/queries.hpp"

namespace berth::store {

template <class T>
std::vector<T> records(const std::vector<Row>& rows) {
    std::vector<T> items;
    items.reserve(rows.size());
    for (const Row& row : rows) items.push_back(decode<T>(row.text()));
    return items;
}

template <class T>
std::optional<T> find(Sql& sql, const std::string& table, const std::string& id) {
    const std::vector<Row> rows = sql.run("SELECT record FROM " + table + " WHERE id = ?", {id});
    return rows.empty() ? std::nullopt : std::optional(decode<T>(rows[0].text()));
}

template <class T, class Kind>
T get(Sql& sql, const std::string& table, const Caller& caller, const Id<Kind>& id) {
    std::optional<T> found = find<T>(sql, table, id.str());
    if (!found || found->org != caller.org)
        throw Error(Code::not_found, "there is no " + std::string(Kind::noun) + " " + id.str());
    return std::move(*found);
}

/// A query of one organization's rows, built from constant fragments.
class Listing {
public:
    Listing(const std::string& table, const Caller& caller)
        : text_("SELECT record FROM " + table + " WHERE org_id = ?"), parameters_{caller.org} {}

    void where(const std::string& condition, const std::vector<Value>& parameters) {
        text_ += " AND " + condition;
        parameters_.insert(parameters_.end(), parameters.begin(), parameters.end());
    }

    void where_in(const std::string& column, const std::vector<Value>& choices) {
        where(column + " IN (" + join(std::vector<std::string>(choices.size(), "?"), ", ") + ")", choices);
    }

    template <class T>
    std::vector<T> first(Sql& sql, const std::string& order, std::int64_t limit) {
        parameters_.emplace_back(limit);
        return records<T>(sql.run(text_ + " ORDER BY " + order + " LIMIT ?", parameters_));
    }

    template <class T>
    Page<T> fetch(Sql& sql, const PageRequest& request) {
        if (request.after) where("(created_at, id) < (?, ?)", {request.after->created_at, request.after->id});
        Page<T> page{first<T>(sql, "created_at DESC, id DESC", request.limit + 1)};
        if (std::ssize(page.items) > request.limit) {
            page.items.pop_back();
            page.next = Position{page.items.back().created_at, page.items.back().id.str()};
        }
        return page;
    }

private:
    std::string text_;
    std::vector<Value> parameters_;
};

}  // namespace berth::store
