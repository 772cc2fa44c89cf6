// Lists of rules, as a form takes them and as a page shows them.
import { type Child, h } from "../dom";
import { parseRule, parseRules, rule } from "../format";
import type { Destination } from "../types";
import { code } from "../widgets";

export const RULES_HELP = "One to a line, such as example.com, *.example.com or GET,HEAD api.example.com/v1.";

export const toLines = (rules: Destination[] = []): string => rules.map(rule).join("\n");

/** A line that still spells one of `earlier` gives that very rule, so an edit cannot change what it leaves alone. */
export function fromLines(text: string, earlier: Destination[] = []): Destination[] {
  const known = new Map(earlier.map((one) => [rule(one), one]));
  // Methods and further paths are the only parts of one rule that spaces set apart.
  const isOneRule = (line: string): boolean => /^[A-Z,]+ +\S|\s\//.test(line);
  return text
    .split("\n")
    .map((line) => line.trim())
    .flatMap((line) => known.get(line) ?? (isOneRule(line) ? parseRule(line) : parseRules(line)));
}

function ruleItem({ methods, paths, ...place }: Destination): Child {
  const requests = [
    h("span", { class: "methods" }, methods?.join(", ") ?? "any method"),
    paths ? [" under", paths.map((path, index) => [index > 0 ? ", " : " ", code(path)])] : " on any path",
  ];
  return h("li", {}, code(rule(place)), (methods ?? paths) && h("small", {}, requests));
}

/** False if there are none. */
export const ruleList = (rules: Destination[] = []): Child =>
  rules.length > 0 && h("ul", { class: "codes" }, rules.map(ruleItem));
