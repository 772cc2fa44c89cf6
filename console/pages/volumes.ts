// Volumes, and the sandboxes that have them attached.
import { allVolumes, call } from "../api";
import { ask, type Field, guarded, undoable } from "../dialogs";
import { type Child, h } from "../dom";
import { Filters } from "../filters";
import { mebibytes, short, time } from "../format";
import { type Admission, admit } from "../sandbox/admission";
import { nameOf, sandboxesById } from "../sandbox/lifecycle";
import type { Volume, VolumeChanged, VolumeRequest } from "../types";
import { actions, badge, button, empty, heading, link, live, may, table, type View } from "../widgets";

const PAGE = 50;
const HOLDERS_SHOWN = 5;

type Refresh = () => Promise<void>;

interface Listed {
  volumes: Volume[];
  next: string | null;
  names: Record<string, string | undefined>;
  query: string;
}

const volumePath = (id: string): string => `/v1/volumes/${id}`;

const holdersOf = (volume: Volume): string[] => (volume.writer ? [volume.writer] : volume.readers);

const nameField: Field = { label: "Name", about: /^there is a volume/, attributes: { required: true } };

const sizeField = (help: string, mib: number): Field => ({
  label: "Size, in GiB",
  value: String(mib / 1024),
  help,
  api: ["size", "size_mib", "size_gib"],
  attributes: { type: "number", min: 0, step: "any", required: true },
});

const sizeIn = (gib: string): VolumeRequest => ({ size_mib: Math.round(Number(gib) * 1024) });

const add = (path: string, body: VolumeRequest, admission: Admission): Promise<unknown> =>
  undoable(
    admission.signal,
    () => admit<VolumeChanged>(path, body, admission),
    (made) => call("DELETE", volumePath(made.volume_id)),
  );

function askForVolume(refresh: Refresh): void {
  ask({
    title: "New volume",
    fields: { name: nameField, size: sizeField("It takes only the space that is written.", 10240) },
    verb: "Create",
    submit: ({ name, size }, signal, report) =>
      add("/v1/volumes", { name: name.trim(), ...sizeIn(size) }, { signal, report }).then(refresh),
  });
}

function volumeButtons(volume: Volume, refresh: Refresh): Child {
  const path = volumePath(volume.id);
  const grow = (): void =>
    ask({
      title: `Grow ${volume.name}`,
      fields: { size: sizeField("A volume cannot shrink again.", volume.size_mib) },
      verb: "Grow",
      irreversible: true,
      submit: ({ size }) => call("PATCH", path, sizeIn(size)).then(refresh),
    });
  const clone = (): void =>
    ask({
      title: `Clone ${volume.name}`,
      fields: { name: { ...nameField, help: "The copy shares its blocks until either is written." } },
      verb: "Clone",
      submit: ({ name }, signal, report) =>
        add(`${path}:clone`, { name: name.trim() }, { signal, report }).then(refresh),
    });
  const warning = volume.state === "attached" ? " A sandbox that has it attached has to be deleted first." : "";
  return [
    button("Grow", grow),
    button("Clone", clone),
    guarded("Delete", volume.name, `Its files are lost.${warning}`, () => call("DELETE", path).then(refresh)),
  ];
}

function holders(volume: Volume, names: Listed["names"]): Child {
  const ids = holdersOf(volume);
  const links = ids
    .slice(0, HOLDERS_SHOWN)
    .map((id, at) => [at > 0 && ", ", link(`sandboxes/${id}/details`, names[id] ?? short(id))]);
  const rest = ids.length > HOLDERS_SHOWN && ` and ${ids.length - HOLDERS_SHOWN} more`;
  return ids.length > 0 && [links, rest, h("small", {}, volume.writer ? "read and write" : "read only")];
}

export function volumesPage(view: View): Child {
  const filters = new Filters(view, () => list.refresh());
  async function load(): Promise<Listed> {
    const [search, start] = [filters.get("search").toLowerCase(), Number(filters.get("cursor")) || 0];
    const matches = (await allVolumes(view)).filter(
      (one) => one.name.toLowerCase().includes(search) || one.id === search,
    );
    const volumes = matches.slice(start, start + PAGE);
    const sandboxes = await sandboxesById(
      volumes.flatMap((one) => holdersOf(one).slice(0, HOLDERS_SHOWN)),
      view,
    );
    const names = Object.fromEntries(Object.entries(sandboxes).map(([id, one]) => [id, one && nameOf(one)]));
    const next = matches.length > start + PAGE ? String(start + PAGE) : null;
    return { volumes, next, names, query: filters.query("search", "cursor") };
  }
  const nothing = (query: string): Child =>
    query
      ? empty(
          "No volume matches",
          button("Show all", () => filters.set({ search: "" })),
        )
      : empty("No volumes", "A volume is a disk that outlives sandboxes. You attach it when you create a sandbox.");
  const render = ({ volumes, next, names, query }: Listed): Child => [
    volumes.length === 0
      ? nothing(query)
      : table(volumes, (one) => one.id, {
          Volume: (one) => [one.name, one.scope !== "/" && h("small", {}, one.scope)],
          State: (one) => badge(one.state),
          Size: (one) => mebibytes(one.size_mib),
          "Attached to": (one) => holders(one, names),
          Created: (one) => time(one.created_at),
          Actions: (one) => may(view, "member") && actions(volumeButtons(one, list.refresh)),
        }),
    filters.pager(next),
  ];
  const list = live(view, load, render);
  return [
    heading("Volumes", may(view, "member") && button("New volume", () => askForVolume(list.refresh), "primary")),
    h("div", { class: "actions bar" }, filters.search("search", "Search", "Search by name")),
    list.element,
  ];
}
