// Keeps an emulator joined to the sandbox's shell, across pauses, suspends, restarts and lost connections.
import { ApiError, call, sleep } from "../../api";
import type { Sandbox } from "../../types";
import { messageOf } from "../../widgets";
import { pathOf } from "../lifecycle";
import { Attachment, type Ending, type Listener } from "./attachment";
import type { Emulator } from "./emulator";
import * as shells from "./shells";

const RETRY_MS = 1000;
const REQUEST_MS = 30_000;
const RENEW_MS = 3600_000;

export interface Status {
  /** `ended` means that the shell is gone, and `detached` that it may be joined again. Both are final. */
  state: "connected" | "waiting" | "detached" | "ended";
  text: string;
}

export interface Reporter {
  status(status: Status): void;
  /** Says that input did not reach the shell. */
  warn(text: string): void;
}

export class Connection {
  private attachment: Attachment | null = null;
  /** What is typed before the first attachment waits for it. Later, keys typed blind would run half a line. */
  private early: Uint8Array[] | null = [];
  private hadShell = false;
  private received = 0;

  constructor(
    private readonly sandbox: string,
    private readonly owner: string,
    private readonly emulator: Emulator,
    private readonly reporter: Reporter,
    private readonly signal: AbortSignal,
  ) {}

  type(bytes: Uint8Array): void {
    if (this.attachment?.started) this.attachment.type(bytes);
    else if (this.early) this.early.push(bytes);
    else this.reporter.warn("What you typed while the shell was not connected was not sent.");
  }

  resize(): void {
    this.attachment?.resize(this.emulator.size);
  }

  async run(): Promise<void> {
    this.reporter.status({ state: "waiting", text: "Connecting…" });
    while (!this.signal.aborted) {
      const status = await this.converse().catch(statusAfterError);
      if (this.signal.aborted) return;
      this.early = null;
      this.reporter.status(status);
      if (status.state !== "waiting") return;
      await sleep(RETRY_MS);
    }
  }

  private async converse(): Promise<Status> {
    const { sandbox, owner } = this;
    const signal = AbortSignal.any([this.signal, AbortSignal.timeout(REQUEST_MS)]);
    // Attaching could wake the sandbox, which merely looking at its page should not.
    const { state } = await call<Sandbox>("GET", pathOf(sandbox), undefined, { signal });
    if (state !== "running") return { state: "waiting", text: `The shell waits while the sandbox is ${state}.` };
    const earlier = await shells.rejoin(sandbox, owner, signal);
    void shells.endAbandoned(sandbox);
    if (!earlier && this.hadShell) return { state: "ended", text: "The shell is gone, or its session was revoked." };
    const ticket = earlier ?? (await shells.create(sandbox, owner, this.emulator.size, signal));
    this.signal.throwIfAborted();
    // A rollback has taken the shell back to before what is on the screen.
    if (ticket.lastSeq < this.received) {
      this.received = 0;
      this.emulator.clear();
    }
    return this.statusAfter(await this.attach(ticket));
  }

  private async attach({ session, lastSeq }: shells.Ticket): Promise<Ending> {
    const listener: Listener = {
      connected: () => {
        this.hadShell = true;
        this.reporter.status({ state: "connected", text: "Connected." });
        this.resize();
        for (const bytes of this.early ?? []) attachment.type(bytes);
        this.early = null;
      },
      output: (bytes, seq) => {
        this.received = seq;
        this.emulator.write(bytes, seq <= lastSeq);
      },
      gap: () => this.emulator.noteGap(),
      inputRefused: (why) => this.reporter.warn(`What you typed was not sent, because ${why}.`),
    };
    const attachment = (this.attachment = new Attachment(session, this.received, listener, this.signal));
    // A session lasts a day from its last renewal. If one renewal fails, the next will do.
    const renewal = setInterval(() => void shells.renew(this.sandbox, session.id).catch(() => {}), RENEW_MS);
    const ending = await attachment.ended;
    clearInterval(renewal);
    this.attachment = null;
    if (ending.kind === "lost" && attachment.hasUnconfirmedInput && !this.signal.aborted)
      this.reporter.warn("The connection was lost, so the end of what you typed or pasted may not have arrived.");
    return ending;
  }

  private statusAfter(ending: Ending): Status {
    switch (ending.kind) {
      case "lost":
        return { state: "waiting", text: "Reconnecting…" };
      case "taken_over":
        return { state: "detached", text: "The shell is now open somewhere else." };
      case "refused":
        return { state: "detached", text: messageOf(ending.message) };
      case "exited":
        shells.forget(this.sandbox);
        return { state: "ended", text: `The shell has ended with code ${ending.code ?? "unknown"}.` };
    }
  }
}

function statusAfterError(error: unknown): Status {
  const mayPass = error instanceof ApiError && (error.transient || error.reason === "sandbox_not_running");
  if (mayPass || (error instanceof DOMException && error.name === "TimeoutError") || error instanceof TypeError)
    return { state: "waiting", text: "Reconnecting…" };
  return { state: "detached", text: messageOf(error) };
}
