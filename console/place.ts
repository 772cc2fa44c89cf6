// Keeps the user's place when a part of the page is made anew: the focus, selected and typed text, and scrolling.

const CONTROLS = "a[href], button:enabled, input, select, textarea, summary, [tabindex='0']";

const keyOf = (element: Element): string | null => element.closest("[data-key]")?.getAttribute("data-key") ?? null;

const nameOf = (control: Element): string =>
  `${control.tagName} ${control.ariaLabel ?? control.getAttribute("name") ?? control.textContent}`;

const controlsIn = (root: Element, key: string | null): HTMLElement[] =>
  [...root.querySelectorAll<HTMLElement>(CONTROLS)].filter((one) => keyOf(one) === key);

/** The keys of the element's row, of the rows after it, and of those before it, the nearest first. */
function keysAround(element: Element): string[] {
  const row = element.closest("[data-key]");
  if (!row?.parentElement) return [];
  const rows = [...row.parentElement.children];
  const at = rows.indexOf(row);
  return [...rows.slice(at), ...rows.slice(0, at).reverse()].flatMap((one) => one.getAttribute("data-key") ?? []);
}

/**
 * Gives a function that returns the focus to where it is now. If that control has gone, it takes its namesake in the
 * row of the same key, or else that row's control in the same position, a nearby row, or the page.
 */
export function markFocus(): () => void {
  const focused = document.activeElement;
  if (!(focused instanceof HTMLElement) || focused === document.body) return () => undefined;
  const [name, key, keys] = [nameOf(focused), keyOf(focused), keysAround(focused)];
  const positions = new Map<Element, number>();
  for (let above = focused.parentElement; above && above !== document.body; above = above.parentElement)
    positions.set(above, controlsIn(above, key).indexOf(focused));

  function successor(): HTMLElement | undefined {
    const [root, position] = [...positions].find(([above]) => above.isConnected) ?? [];
    if (!root) return undefined;
    const peers = controlsIn(root, key);
    const peer = peers.find((one) => nameOf(one) === name) ?? peers[position ?? 0] ?? peers[0];
    const remaining = new Set([...root.querySelectorAll("[data-key]")].map(keyOf));
    const neighbour = keys.find((one) => one !== key && remaining.has(one));
    return peer ?? (neighbour === undefined ? undefined : controlsIn(root, neighbour)[0]);
  }
  return () =>
    (focused.isConnected ? focused : (successor() ?? document.querySelector("main")))?.focus({ preventScroll: true });
}

/** Gives a function that finds the node's counterpart: by the keys of rows, and otherwise by position. */
function locate(root: Node, node: Node): () => Node | undefined {
  if (node === root || !node.parentNode) return () => root;
  const findParent = locate(root, node.parentNode);
  const ownKey = (one: Node): string | null => (one instanceof Element ? one.getAttribute("data-key") : null);
  const [key, position] = [ownKey(node), [...node.parentNode.childNodes].indexOf(node as ChildNode)];
  return () => {
    const siblings = [...(findParent()?.childNodes ?? [])];
    const found = key === null ? siblings[position] : siblings.find((one) => ownKey(one) === key);
    return found?.nodeName === node.nodeName ? found : undefined;
  };
}

function markSelection(root: Element): () => void {
  const selection = getSelection();
  const { anchorNode, anchorOffset = 0, focusNode, focusOffset = 0 } = selection ?? {};
  if (!selection || selection.isCollapsed || !anchorNode || !focusNode) return () => undefined;
  if (!root.contains(anchorNode) || !root.contains(focusNode)) return () => undefined;
  const [findAnchor, findFocus] = [locate(root, anchorNode), locate(root, focusNode)];
  const lengthOf = (node: Node): number => (node instanceof Text ? node.length : node.childNodes.length);
  return () => {
    const [anchor, focus] = [findAnchor(), findFocus()];
    if (anchor && focus && anchorOffset <= lengthOf(anchor) && focusOffset <= lengthOf(focus))
      selection.setBaseAndExtent(anchor, anchorOffset, focus, focusOffset);
  };
}

/** Gives a function that passes what the user has done to the element on to its counterpart. */
function markState(root: Element, old: Element): () => void {
  const find = locate(root, old);
  const { scrollTop, scrollLeft } = old;
  const atEnd = scrollTop > 0 && scrollTop + old.clientHeight >= old.scrollHeight - 2;
  return () => {
    const fresh = find();
    if (!(fresh instanceof Element)) return;
    if (old instanceof HTMLDetailsElement) (fresh as typeof old).open = old.open;
    const isTyped = old instanceof HTMLInputElement || old instanceof HTMLTextAreaElement;
    if (isTyped && old.type !== "checkbox" && old.value !== old.defaultValue) {
      (fresh as typeof old).value = old.value;
      if (old.selectionStart !== null) (fresh as typeof old).setSelectionRange(old.selectionStart, old.selectionEnd);
    }
    if (scrollTop || scrollLeft) fresh.scrollTo(scrollLeft, atEnd ? fresh.scrollHeight : scrollTop);
  };
}

let press: { target: Node; released: Promise<unknown> } | null = null;

addEventListener("pointerdown", ({ target }) => {
  const released = new Promise((resolve) => {
    // The click comes after the release, and has to find its element still there.
    document.onpointerup = document.onpointercancel = () => setTimeout(resolve);
    setTimeout(resolve, 3000);
  });
  press = { target: target as Node, released };
});

/** Waits while the user is clicking or selecting in it. */
export async function untouched(root: Element): Promise<void> {
  if (press && root.contains(press.target)) await press.released;
}

/** Runs `change`, which makes the same content anew. */
export function keepingPlace(root: Element, change: () => void): void {
  const stateful = [...root.querySelectorAll("details, input, textarea, pre")];
  const marks = [...stateful.map((one) => markState(root, one)), markSelection(root)];
  change();
  for (const restore of marks) restore();
}
