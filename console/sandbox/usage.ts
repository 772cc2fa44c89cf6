// Charts of what the sandbox's VM uses, as the host measures it, from the moment that the tab opens.
import { isAbort, sleep, stream } from "../api";
import { type Child, fill, h, svg } from "../dom";
import { bytes } from "../format";
import type { Sandbox, Stats } from "../types";
import { problem, type View } from "../widgets";
import { pathOf } from "./lifecycle";

const SECONDS = 60;

interface Chart {
  title: string;
  series: Record<string, number[]>;
  /** The top of the scale, unless a value is higher. */
  least: number;
  unit: (value: number) => string;
}

function draw({ title, series, least, unit }: Chart): Child {
  const top = Math.max(least, ...Object.values(series).flat());
  const lines = Object.values(series).map((values, index) => {
    const points = values
      .map((value, at) => `${SECONDS - values.length + 1 + at},${100 - (98 * value) / top}`)
      .join(" ");
    const area = `${SECONDS - values.length + 1},101 ${points} ${SECONDS},101`;
    return svg("g", { class: `series-${index}` }, svg("polygon", { points: area }), svg("polyline", { points }));
  });
  const latest = Object.entries(series).map(([name, values], index) =>
    h("span", { class: `series-${index}` }, values.length > 0 ? `${unit(values.at(-1) ?? 0)} ${name}` : "…"),
  );
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${SECONDS} 101`, preserveAspectRatio: "none", "aria-hidden": "true" },
    lines,
  );
  const scale = h("div", { class: "scale muted" }, h("span", {}, "Last minute"), h("span", {}, `Top: ${unit(top)}`));
  return h("figure", {}, h("figcaption", {}, h("strong", {}, title), latest), picture, scale);
}

export function usageTab(view: View, sandbox: Sandbox): Child {
  const [cpu, memory, received, sent]: number[][] = [[], [], [], []];
  const { vcpu, memory_mib: mebibytes } = sandbox.effective_resources;
  const charts: Chart[] = [
    { title: "CPU", series: { "of a core": cpu }, least: 100 * vcpu, unit: (value) => `${value.toFixed(0)}%` },
    { title: "Memory", series: { "on the host": memory }, least: mebibytes * 2 ** 20, unit: bytes },
    { title: "Network", series: { in: received, out: sent }, least: 2 ** 14, unit: (value) => `${bytes(value)}/s` },
  ];
  const element = h("div", { class: "charts" }, charts.map(draw));
  let last: { stats: Stats; at: number } | null = null;

  function take(stats: Stats): void {
    const at = performance.now();
    const rate = (name: "cpu_usage_usec" | "network_rx_bytes" | "network_tx_bytes"): number =>
      last ? (1000 * Math.max(stats[name] - last.stats[name], 0)) / Math.max(at - last.at, 500) : 0;
    if (last) {
      cpu.push(rate("cpu_usage_usec") / 10000);
      memory.push(stats.memory_current);
      received.push(rate("network_rx_bytes"));
      sent.push(rate("network_tx_bytes"));
    }
    for (const values of [cpu, memory, received, sent]) values.splice(0, values.length - SECONDS - 1);
    last = { stats, at };
    fill(element, charts.map(draw));
  }

  void (async () => {
    for (; !view.signal.aborted; await sleep(2000)) {
      await stream(`${pathOf(sandbox.id)}/metrics-stream`, take, view).catch(
        (error: unknown) => isAbort(error) || fill(element, problem(error)),
      );
    }
  })();
  return element;
}
