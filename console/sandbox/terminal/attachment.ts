// One WebSocket to a shell, from its opening to its end.
import { fromBase64, toBase64 } from "../../api";
import type { Session } from "../../types";
import type { Size } from "./shells";

const INPUT_PIECE = 64 * 1024;
const HEARTBEAT_MS = 5000;
/** A connection that is silent for this many heartbeats is lost, even if the browser still thinks it open. */
const MAX_SILENT = 3;

interface Frame {
  type: string;
  seq?: number;
  data_base64?: string;
  exit_code?: number;
  code?: string;
  reason?: string;
  message?: string;
  retryable?: boolean;
  details?: { reason?: string };
}

export type Ending =
  | { kind: "lost" }
  | { kind: "taken_over" }
  | { kind: "exited"; code?: number }
  | { kind: "refused"; message: string };

export interface Listener {
  connected(): void;
  output(bytes: Uint8Array, seq: number): void;
  gap(): void;
  inputRefused(message: string): void;
}

const PASSING = ["sandbox_not_running", "invalid_token"];
const mayPass = (error: Frame): boolean =>
  Boolean(error.retryable) || PASSING.some((one) => one === error.code || one === error.details?.reason);

export class Attachment {
  readonly ended: Promise<Ending>;
  started = false;
  private end!: (ending: Ending) => void;
  private readonly socket: WebSocket;
  private readonly unsent: Uint8Array[] = [];
  /** One piece of input is under way at a time, so that nothing follows a piece that was refused or lost. */
  private awaited: number | null = null;
  /** A paused sandbox refuses a resize. It is sent again at the next sign that the sandbox runs. */
  private lastResize: { seq: number; size: Size; refused?: boolean } | null = null;
  private seq = 0;
  private silent = 0;

  constructor(
    { attach }: Session,
    after: number,
    private readonly listener: Listener,
    signal: AbortSignal,
  ) {
    if (!attach) throw new Error("the terminal’s session has ended");
    // The server may still hold this tab's last connection, if only the browser's side of it was lost.
    this.socket = new WebSocket(`${location.origin.replace("http", "ws")}${attach.url}?after=${after}&take_over=true`);
    const lose = (): void => this.end({ kind: "lost" });
    const pulse = setInterval(() => {
      if (++this.silent > MAX_SILENT) lose();
      else this.send({ type: "heartbeat" });
    }, HEARTBEAT_MS);
    this.ended = new Promise((resolve) => {
      this.end = (ending) => {
        clearInterval(pulse);
        signal.removeEventListener("abort", lose);
        this.socket.onmessage = null;
        this.socket.close();
        resolve(ending);
      };
    });
    signal.addEventListener("abort", lose);
    this.socket.onopen = () => this.socket.send(JSON.stringify({ type: "attach", token: attach.token }));
    this.socket.onmessage = (message: MessageEvent<string>) => this.take(JSON.parse(message.data) as Frame);
    this.socket.onclose = lose;
  }

  get hasUnconfirmedInput(): boolean {
    return this.awaited !== null;
  }

  type(bytes: Uint8Array): void {
    for (let at = 0; at < bytes.length; at += INPUT_PIECE) this.unsent.push(bytes.subarray(at, at + INPUT_PIECE));
    this.sendInput();
  }

  resize(size: Size): void {
    if (this.started) this.lastResize = { size, seq: this.send({ type: "resize", ...size }) };
  }

  private sendInput(): void {
    if (this.awaited !== null || this.unsent.length === 0) return;
    const piece = new Uint8Array(INPUT_PIECE);
    let size = 0;
    for (; this.unsent.length > 0 && size + this.unsent[0].length <= INPUT_PIECE; this.unsent.shift()) {
      piece.set(this.unsent[0], size);
      size += this.unsent[0].length;
    }
    this.awaited = this.send({ type: "input", data_base64: toBase64(piece.subarray(0, size)) });
  }

  /** Every frame is numbered, so an error without a number is about the stream itself. */
  private send(frame: object): number {
    ++this.seq;
    if (this.socket.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify({ ...frame, seq: this.seq }));
    return this.seq;
  }

  private take(frame: Frame): void {
    this.silent = 0;
    switch (frame.type) {
      case "process_started":
        this.started = true;
        return this.listener.connected();
      case "backend_reconnected":
        return this.listener.connected();
      case "stdout":
        if (this.lastResize?.refused) this.resize(this.lastResize.size);
        return this.listener.output(fromBase64(frame.data_base64 ?? ""), frame.seq ?? 0);
      case "resync_required":
        return this.listener.gap();
      case "input_accepted":
        this.awaited = null;
        return this.sendInput();
      case "process_exited":
        return this.end({ kind: "exited", code: frame.exit_code });
      case "closed":
        return this.end({ kind: frame.reason === "taken_over" ? "taken_over" : "lost" });
      case "error":
        return this.takeError(frame);
    }
  }

  private takeError(error: Frame): void {
    const message = error.message ?? "the server refused";
    if (error.seq === undefined) {
      this.end(this.started || mayPass(error) ? { kind: "lost" } : { kind: "refused", message });
    } else if (error.seq === this.lastResize?.seq) {
      this.lastResize.refused = error.code === "sandbox_not_running";
    } else if (error.seq === this.awaited) {
      this.awaited = null;
      this.unsent.length = 0;
      this.listener.inputRefused(error.code === "sandbox_not_running" ? "the sandbox is not running" : message);
    }
  }
}
