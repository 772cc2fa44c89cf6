// Finds routes by words, in any order.
import type { Route } from "./spec";

const fillers = new Set(["a", "an", "the", "to", "of", "in", "how", "do", "i", "my"]);
const synonyms = new Map(
  Object.entries({
    new: "create",
    make: "create",
    add: "create",
    remove: "delete",
    run: "exec",
    execute: "exec",
    organization: "org",
  }),
);

const singular = (word: string): string => word.replace(/ies$/, "y").replace(/(?<=x|ss)es$|(?<=..[^s])s$/, "");

const wordsOf = (text: string): string[] =>
  text
    .replace(/(?<=[a-z])(?=[A-Z])/g, " ")
    .toLowerCase()
    .split(/[^\p{L}\p{N}]+/u)
    .filter((word) => word && !fillers.has(word))
    .map(singular);

/** 0 unless the route has every word. Of two that match alike, the one with less else in its name is ahead. */
function score(route: Route, wanted: string[]): number {
  const [name, place] = [wordsOf(route.operationId), wordsOf(`${route.method} ${route.path}`)];
  const weighted: [string[], number][] = [
    [name, 4],
    [place, 2],
    [wordsOf(route.summary), 1],
  ];
  const worth = (word: string): number =>
    Math.max(...weighted.map(([words, weight]) => (words.some((one) => one.startsWith(word)) ? weight : 0)));
  const points = wanted.map((word) => Math.max(worth(word), worth(synonyms.get(word) ?? word)));
  if (points.includes(0)) return 0;
  return points.reduce((sum, one) => sum + one, 1) - name.length / 10 - place.length / 100;
}

/** The best match first. */
export function search(routes: Route[], text: string): Route[] {
  const wanted = wordsOf(text);
  const isExact = (route: Route): boolean => [route.path, `${route.method} ${route.path}`].includes(text);
  return routes
    .map((route) => ({ route, points: score(route, wanted) + (isExact(route) ? 100 : 0) }))
    .filter(({ points }) => points > 0)
    .sort((one, other) => other.points - one.points)
    .map(({ route }) => route);
}
