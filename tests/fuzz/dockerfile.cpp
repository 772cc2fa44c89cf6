// A Dockerfile, which the server parses and evaluates.
#include "model/templates/dockerfile.hpp"

#include "fuzz.hpp"
#include "model/templates/stage_state.hpp"

namespace berth {

void fuzz(std::string_view input) {
    try {
        const Recipe recipe = parse_dockerfile(input);
        const Environment global = global_arguments(recipe, {});
        for (const Stage& stage : recipe.stages) {
            StageState state{.escape = recipe.escape};
            for (const Step& step : stage.steps) {
                state.apply(step, {}, global);
                if (step.kind == StepKind::run)
                    require(!state.command_of(step).argv.empty(), "a command has a program");
                if (step.kind == StepKind::copy)
                    require(state.absolute(state.expand(step, step.words.back())).starts_with('/'),
                            "a destination is absolute");
            }
            require(is_utf8(encode(state.finished())), "what is stored is text");
        }
    } catch (const Error& error) {
        require(is_utf8(error.what()), "a complaint is text");
    }
}

}  // namespace berth
