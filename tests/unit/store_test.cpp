#include <gtest/gtest.h>

#include <set>

#include "base/crypto/crypto.hpp"
#include "store/queries/cluster_queries.hpp"
#include "store/queries/egress_queries.hpp"
#include "store/queries/tenant_queries.hpp"
#include "store/schema/installation.hpp"
#include "store/schema/migrations.hpp"
#include "store/sql/database.hpp"
#include "store/sql/keyring.hpp"

namespace berth::store {
namespace {

/// Each test has an empty database of the engine that its parameter names.
class Store : public testing::TestWithParam<std::string> {
protected:
    void SetUp() override {
        std::filesystem::create_directory(directory);
        if (GetParam() == "sqlite") return;
        const char* url = ::secure_getenv("TEST_POSTGRES_URL");
        if (url == nullptr) GTEST_SKIP() << "TEST_POSTGRES_URL is not set: run this through scripts/test";
        const std::string name = "unit_" + random_hex(8);
        open_postgres(url)->run("CREATE DATABASE " + name);
        url_ = url + ("&dbname=" + name);
    }

    void TearDown() override { std::filesystem::remove_all(directory); }

    std::unique_ptr<Sql> open() const {
        std::unique_ptr<Sql> sql = url_.empty() ? open_sqlite(directory / "db") : open_postgres(url_);
        sql->keyring = std::make_shared<Keyring>(directory / "master.key");
        sql->keyring->load(false);
        return sql;
    }

    std::unique_ptr<Sql> migrated() const {
        std::unique_ptr<Sql> sql = open();
        migrate(*sql);
        return sql;
    }

    const Path directory = std::filesystem::temp_directory_path() / ("berth-store-" + new_uuid());

private:
    std::string url_;
};

INSTANTIATE_TEST_SUITE_P(Engine, Store, testing::Values("sqlite", "postgresql"),
                         [](const auto& test) { return test.param; });

Sandbox sandbox_in(const std::string& org, const std::string& scope = "/") {
    return {.id = SandboxId::generate(), .org = org, .spec = {.network = {.scope = scope}}};
}

Task<> insert(Database& database, Sandbox sandbox) {
    co_await database.write([&](Sql& sql) {
        put(sql, sandbox);
        if (sandbox.org == "throws") throw Error(Code::conflict, "changed its mind");
        if (sandbox.org == "errs") sql.run("INSERT INTO schema_versions VALUES (1)");
        if (sandbox.org == "errs late") sql.execute("INSERT INTO schema_versions VALUES (?)", {1});
    });
}

Task<> write_together(std::unique_ptr<Sql> writer, std::unique_ptr<Sql> reader, std::vector<Sandbox> sandboxes) {
    std::vector<std::unique_ptr<Sql>> readers;
    readers.push_back(std::move(reader));
    Database database(co_await boost::asio::this_coro::executor, std::move(writer), std::move(readers));
    std::vector<Task<>> writes;
    writes.reserve(sandboxes.size());
    for (const Sandbox& sandbox : sandboxes) writes.push_back(insert(database, sandbox));
    co_await attempt(all_of(std::move(writes)));
}

TEST_P(Store, WritesInOneCommitFailAloneAndRowsBelongToTheirOrganization) {
    std::vector<Sandbox> sandboxes;
    for (const char* org : {"a", "b", "errs", "throws", "errs late", "errs late", "a"})
        sandboxes.push_back(sandbox_in(org));
    run_event_loop([&](const Executor&) { return write_together(migrated(), open(), sandboxes); });

    const std::unique_ptr<Sql> sql = open();
    EXPECT_EQ(all_sandboxes(*sql).size(), 3U);
    EXPECT_FALSE(find_sandbox(*sql, sandboxes[2].id));
    EXPECT_FALSE(find_sandbox(*sql, sandboxes[3].id));
    EXPECT_EQ(list_sandboxes(*sql, {"a"}, {}, {}).items.size(), 2U);
    EXPECT_THROW(get_sandbox(*sql, {"a"}, sandboxes[1].id), Error);
}

TEST_P(Store, AStatementThatNobodyWaitsForStillFailsItsTransaction) {
    const std::unique_ptr<Sql> sql = migrated();
    // Of the numbers from 0, each modulo `distinct`.
    const auto insert_all = [&](int count, int distinct) {
        transact(*sql, [&] {
            for (int i = 0; i < count; ++i)
                sql->execute("INSERT INTO installation VALUES (?)", {std::to_string(i % distinct)});
        });
    };
    EXPECT_THROW(insert_all(2, 1), Error);
    EXPECT_THROW(insert_all(3, 1), Error);
    EXPECT_THROW(insert_all(1000, 500), Error);
    insert_all(1000, 1000);
    EXPECT_EQ(open()->run("SELECT COUNT(*) FROM installation").at(0).integer(), 1000);
}

TEST_P(Store, AScopeReachesWhatIsBelowItAndNoNamesake) {
    const std::unique_ptr<Sql> sql = migrated();
    const Caller caller{"a", "", "/te_m"};
    for (const char* scope : {"/", "/te_m", "/te_m/x", "/te_m2", "/team", "/TE_M", "/te"}) {
        const Sandbox sandbox = sandbox_in("a", scope);
        put(*sql, sandbox);
        if (!within_scope(scope, caller.scope)) EXPECT_THROW(get_sandbox(*sql, caller, sandbox.id), Error);
    }
    std::set<std::string> listed;
    for (const Sandbox& sandbox : list_sandboxes(*sql, caller, {}, {}).items) listed.insert(sandbox.spec.network.scope);
    EXPECT_EQ(listed, (std::set<std::string>{"/te_m", "/te_m/x"}));
}

TEST_P(Store, TextKeepsEveryByteAndSortsByThem) {
    const std::unique_ptr<Sql> sql = migrated();
    for (const std::string& text :
         {std::string("a\0b", 3), std::string("\xff"), std::string("\1AA=="), std::string("'?\\"), std::string()}) {
        sql->run("INSERT INTO installation VALUES (?)", {text});
        EXPECT_EQ(sql->run("SELECT id FROM installation WHERE id = ?", {text}).at(0).text(), text);
    }
    for (const char* name : {"b", "a-z", "B", "aa"}) put(*sql, {"a"}, EgressProfile{name});
    std::vector<std::string> names;
    for (const EgressProfile& profile : list_profiles(*sql, {"a"})) names.push_back(profile.name);
    EXPECT_EQ(join(names, " "), "B a-z aa b");
}

TEST_P(Store, AReadSeesOneMoment) {
    const std::unique_ptr<Sql> writer = migrated();
    const std::unique_ptr<Sql> reader = open();
    reader->begin_read();
    EXPECT_TRUE(all_sandboxes(*reader).empty());
    transact(*writer, [&] { put(*writer, sandbox_in("a")); });
    EXPECT_TRUE(all_sandboxes(*reader).empty());
    reader->roll_back();
    EXPECT_EQ(all_sandboxes(*reader).size(), 1U);
}

TEST_P(Store, ADatabaseOfTheFirstSchemaKeepsItsKeyAndItsSandboxesWhichGetNoNetwork) {
    const std::unique_ptr<Sql> sql = open();
    migrate(*sql, 1);
    const SandboxId id = SandboxId::generate();
    const std::string org = new_uuid();
    sql->run("INSERT INTO orgs VALUES (?, 'default', 5)", {org});
    sql->run("INSERT INTO api_keys VALUES ('admin', ?, 'hash', 'admin', 5)", {org});
    sql->run("INSERT INTO sandboxes VALUES (?, ?, 'suspended', 'base', 1, NULL, ?)",
             {id.str(), org, to_text(json::object{{"org", org}, {"state", "suspended"}, {"id", id.str()}})});
    EXPECT_THROW(sql->run("SELECT * FROM secrets"), Error);
    migrate(*sql);
    EXPECT_TRUE(sql->run("SELECT * FROM secrets").empty());
    const Caller caller = key_with_hash(*sql, "hash").value_or(ApiKey()).caller(Dialect::e2b, now());
    EXPECT_EQ(caller.role, Role::host_operator);
    EXPECT_EQ(get_sandbox(*sql, caller, id).spec.network.policy, NetworkPolicy());
    EXPECT_EQ(charged_to(*sql, org), (Charge{1, 0, 0, 8192 + 512}));
    EXPECT_EQ(set_admin_key(*sql, "hash"), org);
    EXPECT_EQ(all_orgs(*sql).at(0).registries, std::vector<std::string>{"*"});
    EXPECT_THROW(migrate(*sql, 1), Error);
}

TEST_P(Store, AMigrationThatFailsLeavesTheOldSchemaWhole) {
    const std::unique_ptr<Sql> sql = open();
    migrate(*sql, 4);
    sql->run("CREATE TABLE state_changes (in_the_way TEXT)");
    EXPECT_THROW(migrate(*sql), Error);
    EXPECT_FALSE(sql->has_table("shelves"));
    EXPECT_NO_THROW(migrate(*sql, 4));
}

TEST_P(Store, AMigrationEvictsTheReplicasAndKeepsTheirClaimsForTheirLease) {
    const std::unique_ptr<Sql> sql = open();
    migrate(*sql, 7);
    const Replica old{.number = 1, .address = "old:7443", .lease = 10s};
    const auto join_as_released = [&](std::int64_t number) {
        sql->run("INSERT INTO replicas VALUES (?, ?)", {number, encode(old)});
    };
    join_as_released(old.number);
    EXPECT_TRUE(take_claim(*sql, "sweep", old.number));
    migrate(*sql, 7);
    EXPECT_TRUE(is_member(*sql, old.number));

    migrate(*sql);
    EXPECT_FALSE(is_member(*sql, old.number));
    EXPECT_THROW(join_as_released(2), Error);
    const Replica placeholder = all_replicas(*sql).at(0);
    EXPECT_EQ(placeholder.lease, old.lease);
    Replica fresh;
    add_replica(*sql, fresh);
    EXPECT_FALSE(take_claim(*sql, "sweep", fresh.number));
    retire_replica(*sql, placeholder.number);
    EXPECT_TRUE(take_claim(*sql, "sweep", fresh.number));
}

TEST_P(Store, AMigrationChargesTheSandboxesOfALostWorkerAndNotesWhichVmsShouldRun) {
    const std::unique_ptr<Sql> sql = open();
    migrate(*sql, 5);
    Sandbox running = sandbox_in("a");
    running.state = State::running;
    running.vm = VmId::generate();
    running.generation = 3;
    Sandbox lost = sandbox_in("a");
    lost.state = State::failed;
    lost.before_node_lost = State::running;
    for (const Sandbox& sandbox : {running, lost})
        sql->run(
            "INSERT INTO sandboxes (id, org_id, state, template, created_at, record) VALUES (?, 'a', ?, 'base', 1, ?)",
            {sandbox.id.str(), name_of(sandbox.state), encode(sandbox)});
    migrate(*sql);
    EXPECT_EQ(charged_to(*sql, "a").sandboxes, 2);
    EXPECT_EQ(charged_to(*sql, "a").memory_mib, 2 * Shape().memory_mib);
    EXPECT_EQ(vm_owners_on(*sql, "local").at(running.vm).generation, 3);
}

TEST_P(Store, AMigratedSnapshotIsFoundByItsLabel) {
    const std::unique_ptr<Sql> sql = open();
    migrate(*sql, 7);
    const Snapshot kept{.id = SnapshotId::generate(), .org = "a", .state = SnapshotState::ready, .label = "kept"};
    sql->run("INSERT INTO snapshots (id, org_id, sandbox_id, created_at, record) VALUES (?, 'a', '', 1, ?)",
             {kept.id.str(), encode(kept)});
    migrate(*sql);
    EXPECT_EQ(list_snapshots(*sql, {"a"}, {.label = "kept", .only_ready = true}, {10}).items.at(0).id, kept.id);
    EXPECT_TRUE(list_snapshots(*sql, {"a"}, {.label = "other"}, {10}).items.empty());
}

TEST_P(Store, ALaterProgramsMigrationIsNoticed) {
    const std::unique_ptr<Sql> sql = migrated();
    EXPECT_NO_THROW(require_known_schema(*sql));
    sql->run("INSERT INTO schema_versions SELECT MAX(version) + 1 FROM schema_versions");
    EXPECT_THROW(require_known_schema(*sql), Error);
}

TEST_P(Store, ADatabasePairsWithOneDirectoryEvenAfterACrashHalfway) {
    const std::unique_ptr<Sql> sql = migrated();
    write_file(directory / "other", new_uuid());
    EXPECT_THROW(migrate_and_pair(*sql, directory / "other"), Error);
    write_file(directory / "id.new", new_uuid());
    migrate_and_pair(*sql, directory / "id");
    std::filesystem::rename(directory / "id", directory / "id.new");
    migrate_and_pair(*sql, directory / "id");
    EXPECT_EQ(trim(read_file(directory / "id")), installation_in(*sql));
    EXPECT_THROW(migrate_and_pair(*sql, directory / "other"), Error);
    EXPECT_THROW(migrate_and_pair(*sql, directory / "fresh"), Error);
}

TEST_P(Store, ACopyHasEveryRowOfATableThatTakesSeveralRounds) {
    const std::unique_ptr<Sql> source = open_sqlite(":memory:");
    migrate(*source);
    for (int i = 0; i < 2001; ++i) append_audit(*source, "a", "/", {});
    put(*source, sandbox_in("a"));
    const std::unique_ptr<Sql> target = migrated();
    transact(*target, [&] { EXPECT_EQ(copy_rows(*source, *target), 2004); });
    EXPECT_EQ(target->run("SELECT places FROM org_usage").at(0).integer(), 1);
    EXPECT_EQ(target->run("SELECT COUNT(*) FROM state_changes").at(0).integer(), 1);
    EXPECT_EQ(target->run("SELECT COUNT(*) FROM audit").at(0).integer(), 2001);
    EXPECT_EQ(encode(all_sandboxes(*target)), encode(all_sandboxes(*source)));
}

}  // namespace
}  // namespace berth::store
