#include <gtest/gtest.h>

#include "store/database.hpp"
#include "store/migrations.hpp"
#include "store/queries.hpp"

namespace berth::store {
namespace {

Task<> insert(Database& database, Sandbox sandbox, bool then_fail) {
    co_await database.write([&](Sql& sql) {
        put(sql, sandbox);
        if (then_fail) throw Error(Code::conflict, "changed its mind");
    });
}

Task<> write_together(Path file, std::vector<Sandbox> sandboxes) {
    Database database(file);
    std::vector<Task<>> writes;
    writes.reserve(sandboxes.size());
    for (const Sandbox& sandbox : sandboxes) writes.push_back(insert(database, sandbox, sandbox.org == "fails"));
    co_await attempt(all_of(std::move(writes)));
}

TEST(Store, WritesInOneCommitFailAloneAndRowsBelongToTheirOrganization) {
    const Path directory = std::filesystem::temp_directory_path() / ("berth-store-" + new_uuid());
    std::filesystem::create_directory(directory);
    const ScopeExit clean_up([&] { std::filesystem::remove_all(directory); });
    std::vector<Sandbox> sandboxes;
    for (const char* org : {"a", "b", "fails", "a"}) sandboxes.push_back({.id = SandboxId::generate(), .org = org});
    run_event_loop([&](const Executor&) { return write_together(directory / "db", sandboxes); });

    const std::unique_ptr<Sql> sql = open_sqlite(directory / "db");
    EXPECT_EQ(all_sandboxes(*sql).size(), 3U);
    EXPECT_FALSE(find_sandbox(*sql, sandboxes[2].id));
    EXPECT_EQ(list_sandboxes(*sql, {"a"}, {}, {}).items.size(), 2U);
    EXPECT_THROW(get_sandbox(*sql, {"a"}, sandboxes[1].id), Error);
}

TEST(Store, ADatabaseOfTheFirstSchemaKeepsItsSandboxesWhichGetNoNetwork) {
    const std::unique_ptr<Sql> sql = open_sqlite(":memory:");
    migrate(*sql, 1);
    const SandboxId id = SandboxId::generate();
    sql->run("INSERT INTO sandboxes VALUES (?, 'a', 'suspended', 'base', 1, NULL, ?)",
             {id.str(), R"({"org": "a", "state": "suspended", "id": ")" + id.str() + "\"}"});
    EXPECT_THROW(sql->run("SELECT * FROM secrets"), Error);
    migrate(*sql);
    EXPECT_TRUE(sql->run("SELECT * FROM secrets").empty());
    EXPECT_EQ(get_sandbox(*sql, {"a"}, id).spec.network.policy, NetworkPolicy());
    EXPECT_THROW(migrate(*sql, 1), Error);
}

}  // namespace
}  // namespace berth::store
