#include "model/templates/dockerfile.hpp"

#include <gmock/gmock.h>

#include "base/fs/files.hpp"
#include "expect_error.hpp"
#include "model/env_file.hpp"
#include "model/file_mode.hpp"
#include "model/signals.hpp"
#include "model/templates/ignore_rules.hpp"
#include "model/templates/run_mount.hpp"
#include "model/templates/stage_state.hpp"
#include "model/words.hpp"

namespace berth {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

StageState state_after(const std::string& steps, const json::object& image = {}) {
    const Recipe recipe = parse_dockerfile(steps);
    StageState state{.escape = recipe.escape};
    state.adopt_image(image);
    for (const Step& step : recipe.stages.back().steps)
        state.apply(step, {{"GIVEN", "given"}}, global_arguments(recipe, {}));
    return state;
}

TEST(Dockerfile, AMistakeOrWhatIsNotSupportedIsNamedWithItsLine) {
    for (const char* line : {"VOLUME",
                             "ONBUILD FROM x",
                             "ONBUILD ONBUILD RUN x",
                             "ONBUILD RUM x",
                             "RUN --mount=type=nfs,target=/x y",
                             "RUN --mount=type=tmpfs,target=/x,from=a y",
                             "RUN --network=bridge y",
                             "RUN --device=gpu y",
                             "RUM x",
                             "RUN",
                             "RUN []",
                             "COPY one",
                             "ADD --parents a b",
                             "COPY --from a b",
                             "ENV A",
                             "ENV A=1 B",
                             "SHELL sh",
                             "RUN <<EOF\nx",
                             "COPY a <<EOF\nEOF",
                             "FROM a b",
                             "FROM b AS one",
                             "HEALTHCHECK x",
                             "ARG =1"}) {
        EXPECT_THAT(error_of([&] { parse_dockerfile(std::string("FROM a \\\n  AS one\n# comment\n") + line); }),
                    HasSubstr("Dockerfile line 4: "))
            << line;
    }
    EXPECT_THAT(error_of([] { parse_dockerfile("RUN x"); }), HasSubstr("before the first FROM"));
    EXPECT_THAT(error_of([] { parse_dockerfile("# nothing"); }), HasSubstr("no FROM"));
    EXPECT_THAT(error_of([] {
                    parse_dockerfile(
                        std::string("\xff\xfe"
                                    "F\0R\0",
                                    6));
                }),
                HasSubstr("save it as UTF-8"));
}

TEST(Dockerfile, HowItWasSavedMakesNoDifference) {
    for (const char* text : {"FROM a\nRUN x && y",
                             "\xef\xbb\xbf"
                             "from a\r\n\r\n  run x \\ \r\n# why\r\n\r\n&& y\r\n",
                             "FROM a\rRUN\tx && y\r\n", "# escape=`\nFROM a\nRUN x `\n&& y"}) {
        EXPECT_THAT(parse_dockerfile(text).stages.at(0).steps.at(0).words, ElementsAre("x && y")) << text;
    }
}

TEST(Dockerfile, WordsExpandAsInDocker) {
    const Environment variables{{"A", "a b"}, {"EMPTY", ""}, {"V", "v1.2.3"}, {"STARS", "*a*"}};
    for (const auto& [word, expected] :
         Environment{{"$A/${A}x$B", "a b/a bx"},
                     {R"('$A'"$A"\$A)", "$Aa b$A"},
                     {"${EMPTY:-x}${EMPTY-y}", "x"},
                     {"${A:+${B:-deep}}${B+no}", "deep"},
                     {R"("\n\"")", R"(\n")"},
                     {"${V#v} ${V#*.} ${V##*.} ${V#x}", "1.2.3 2.3 3 v1.2.3"},
                     {"${V%.*} ${V%%.*} ${V%?}", "v1.2 v1 v1.2."},
                     {"${V/./-} ${V//./$A} ${V/1*./} ${V//?/x}", "v1-2.3 v1a b2a b3 v3 xxxxxx"},
                     {R"(${STARS#\*} ${STARS//\*/})", "a* a"},
                     {"$1x$@", "x"},
                     {"5$", "5$"}}) {
        EXPECT_EQ(expand_word(word, variables_in({&variables}), '\\'), expected);
    }
    for (const char* word : {"${A", "'a", "${}", "${B:?needed}", "${A:1}", "${A/x}"})
        EXPECT_THROW(expand_word(word, variables_in({&variables}), '\\'), Error) << word;
}

TEST(Dockerfile, AnArgumentIsSeenOnlyOnceDeclaredAndYieldsToTheEnvironment) {
    const StageState state = state_after(
        "ARG GLOBAL=g\nFROM a\nENV EARLY=$GLOBAL$GIVEN BOTH=env\nARG GLOBAL GIVEN=x BOTH=arg TARGETARCH\n"
        "ENV LATE=$GLOBAL-$GIVEN-$BOTH-$TARGETARCH");
    EXPECT_EQ(state.config.env, (Environment{{"EARLY", ""}, {"BOTH", "env"}, {"LATE", "g-given-env-amd64"}}));
}

TEST(Dockerfile, OnlyItsOwnCommandIsStarted) {
    const json::object image{{"Entrypoint", json::array{"entry"}}, {"Cmd", json::array{"bash"}}};
    EXPECT_THAT(state_after("FROM a", image).finished().start, ElementsAre());
    EXPECT_THAT(state_after("FROM a\nCMD serve it", image).finished().start,
                ElementsAre("entry", "/bin/sh", "-c", "serve it"));
    EXPECT_THAT(state_after("FROM a\nENTRYPOINT [\"mine\"]", image).finished().start, ElementsAre("mine"));
}

TEST(Dockerfile, AHealthCheckStartsTheImagesServiceAndIsIgnoredWithoutOne) {
    EXPECT_THAT(state_after("FROM a\nHEALTHCHECK CMD x", {{"Cmd", json::array(1, "nginx")}}).finished().start,
                ElementsAre("nginx"));
    EXPECT_THAT(state_after("FROM a\nHEALTHCHECK CMD x").finished().ready, ElementsAre());
}

TEST(Dockerfile, AHereDocumentMayHaveASpaceThatAShiftAlsoHas) {
    const auto first_run = [](const std::string& steps) {
        return parse_dockerfile("FROM a\n" + steps).stages[0].steps[0].words[0];
    };
    EXPECT_EQ(first_run("RUN cat << 'EOF' >x\n$y\nEOF"), "cat << 'EOF' >x\n$y\nEOF\n");
    EXPECT_EQ(first_run("RUN <<- EOF\n\ty\n\tEOF"), "y\n");
    EXPECT_EQ(first_run("RUN echo $((1 << 4))\nRUN y"), "echo $((1 << 4))");
}

TEST(Dockerfile, AMountHasDockersDefaults) {
    const auto resolved = [](const std::string& flag) {
        const std::string text = "FROM a\nARG U=7\nWORKDIR /w\nRUN " + flag + " x";
        return resolve_mount(parse_dockerfile(text).stages[0].steps.back().mounts.at(0), state_after(text));
    };
    EXPECT_EQ(encode(resolved("--mount=dst=.")),
              encode(RunMount{.target = "/w", .source = ".", .id = "/w", .read_only = true, .mode = 0755}));
    EXPECT_EQ(resolved(R"(--mount=type=cache,target="a b",uid=$U)").target, "/w/a b");
    EXPECT_EQ(resolved("--mount=from=a").target, "/w");
    EXPECT_EQ(resolved("--mount=type=cache,target=a,uid=$U").uid, 7U);
    EXPECT_TRUE(resolved("--mount=type=cache,target=a,readonly").read_only);
    EXPECT_FALSE(resolved("--mount=target=a,rw").read_only);
    EXPECT_EQ(resolved("--mount=type=tmpfs,target=a,size=2M").size, 2 * mib);
    EXPECT_EQ(resolved("--mount=type=secret,id=key").target, "/run/secrets/key");
    EXPECT_EQ(resolved("--mount=type=secret,target=/root/.npmrc").id, ".npmrc");
    EXPECT_EQ(resolved("--mount=type=secret,id=key,env=KEY").target, "");
    for (const char* flag :
         {"--mount=type=ssh,required", "--mount=target=/", "--mount=type=cache,target=a,uid=me", "--mount=type=secret"})
        EXPECT_THROW(resolved(flag), Error) << flag;
}

TEST(Dockerfile, ATriggerKeepsItsHereDocumentAndASignalHasManyNames) {
    const StageState state = state_after("FROM a\nONBUILD COPY <<EOF /x\n# text\nEOF\nSTOPSIGNAL SIGRTMIN+3");
    EXPECT_EQ(parse_trigger(state.triggers.at(0), '\\').at(0).files.at(0).content.value, "# text\n");
    EXPECT_EQ(state.config.stop_signal, 37);
    for (const char* name : {"SIGQUIT", "quit", "3"}) EXPECT_EQ(signal_named(name), 3);
    for (const char* name : {"0", "65", "SIG", "RTMIN+31"}) EXPECT_FALSE(signal_named(name)) << name;
}

TEST(FileMode, ASymbolicOneIsAsChmodTakesIt) {
    EXPECT_EQ(changed_mode("+x", 0640, false), 0751U);
    EXPECT_EQ(changed_mode("u=rwX,go=rX", 0600, false), 0644U);
    EXPECT_EQ(changed_mode("u=rwX,go=rX", 0600, true), 0755U);
    EXPECT_EQ(changed_mode("g=u,o-r+w", 0704, false), 0772U);
    EXPECT_EQ(changed_mode("u+s,a-w", 0755, false), 04555U);
    for (const char* change : {"", "x", "u+q", "z+x", "+x,", "888"})
        EXPECT_FALSE(changed_mode(change, 0, false)) << change;
}

TEST(Dockerfile, ASmallFileCannotGrowLarge) {
    const auto repeated = [](const char* word, std::size_t count) {
        return join(std::vector<std::string>(count, word), " ");
    };
    for (const std::string& steps :
         {"ARG " + repeated("a", 2000), "COPY " + repeated("a", 2000), "ENV " + repeated("a=1", 2000),
          "ENV A=ab\n" + repeated("ENV A=$A$A\n", 40), repeated("WORKDIR abcdefgh\n", 900),
          "ENV A=" + std::string(60'000, 'a') + "\nVOLUME /1$A /2$A",
          "ENV A=" + std::string(60'000, 'a') + "\nENV B=${A##*}"}) {
        EXPECT_THROW(state_after("FROM a\n" + steps), Error) << steps.substr(0, 20);
    }
}

TEST(IgnoreRules, TheLastMatchDecides) {
    const IgnoreRules rules("*.md\n!README.md\n/build/\n**/*.o\n**.tmp\na/*/c\n!build/keep\n #x\n./docs/../gen",
                            "list");
    for (const char* path : {"x.md", "build", "build/a/b", "x.o", "d/e/x.o", "d/x.tmp", "a/b/c/d", "#x", "gen"})
        EXPECT_TRUE(rules.ignores(path)) << path;
    for (const char* path : {"README.md", "d/x.md", "d/build", "build/keep/x", "a/c", "docs"})
        EXPECT_FALSE(rules.ignores(path)) << path;
    EXPECT_TRUE(rules.may_spare_below("build"));
    EXPECT_FALSE(rules.may_spare_below("gen"));
}

TEST(EnvFile, AMistakeIsNamedWithItsLine) {
    for (const char* line : {"NOT_SET_ANYWHERE", "1A=x", "A B=x", "A='open", "A=\"x\" y", "=x"})
        EXPECT_THAT(error_of([&] { parse_env_file(std::string("OK=1\n") + line, "file"); }),
                    HasSubstr("file, line 2: "))
            << line;
}

}  // namespace
}  // namespace berth
