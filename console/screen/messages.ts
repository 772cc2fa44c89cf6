// What the console and the frame that draws a screen say to each other. An ArrayBuffer is bytes of the VNC connection.

export type ToFrame = ArrayBuffer | { control: boolean } | { text: string };

/** `taken` counts bytes that the frame has read. With `released`, the user has left it by keyboard. */
export type FromFrame = ArrayBuffer | { taken: number } | "connected" | "disconnected" | "released";
