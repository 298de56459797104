// A viewfinder, and frames from it.

import { Problem } from "./api.js";
import { el, singly } from "./dom.js";
import { itemOf } from "./files.js";
import { Message } from "./messages.js";

const BLACK = 8; // of 255: no pixel of a covered or dead camera is brighter
const REASONS = {
  NotAllowedError: "the browser was not allowed to use the camera; allow it in the site's settings",
  NotFoundError: "no camera was found",
  NotReadableError: "the camera does not start; another program may be using it",
};

export class Camera {
  #video = el("video", { autoplay: true, playsInline: true, muted: true });
  #stream;
  #stops = 0;
  #trouble = new Message(); // why it is off, which goes once it runs

  // The shutters stand right under the viewfinder.
  constructor(...shutters) {
    const start = singly(() => this.#start());
    this.opener = el("button", { type: "button", onclick: start }, "Use the camera");
    const stop = el("button", { type: "button", onclick: () => this.stop() }, "Stop the camera");
    this.node = el(".camera", { hidden: true }, this.#video, el(".row", ...shutters, stop));
  }

  stop() {
    this.#stops++;
    this.#use(undefined);
  }

  // The present view, as an item to send.
  async frame() {
    const [track] = this.#stream?.getVideoTracks() ?? [];
    const { videoWidth: width, videoHeight: height } = this.#video;
    if (track?.readyState !== "live" || track.muted || !width) {
      throw new Problem("the camera gives no picture");
    }
    const canvas = el("canvas", { width, height });
    const context = canvas.getContext("2d");
    context.drawImage(this.#video, 0, 0);
    const { data } = context.getImageData(0, 0, width, height);
    if (!data.some((value, at) => at % 4 < 3 && value > BLACK)) {
      throw new Problem("the camera's picture is all black; is it covered?");
    }
    const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
    return itemOf(new File([blob], `camera ${new Date().toISOString()}.jpg`));
  }

  async #start() {
    if (!navigator.mediaDevices) {
      throw new Problem("browsers allow the camera only on localhost or over HTTPS");
    }
    const stops = this.#stops;
    const wanted = { video: { facingMode: "environment" } };
    const stream = await navigator.mediaDevices.getUserMedia(wanted).catch((error) => {
      const reason = REASONS[error.name] ?? `the camera does not start: ${error.message}`;
      this.#trouble.say(reason, { error: true });
    });
    if (!stream) return;
    this.#trouble.close();
    this.#use(stream);
    if (stops !== this.#stops) return this.stop(); // the user left while the browser was asking
    stream.getVideoTracks()[0].onended = () => {
      this.stop();
      this.#trouble.say("the camera was disconnected", { error: true });
    };
    this.node.querySelector("button").focus({ preventScroll: true });
    this.node.scrollIntoView({ block: "nearest" });
  }

  #use(stream) {
    for (const track of this.#stream?.getTracks() ?? []) track.stop();
    this.#stream = stream;
    this.#video.srcObject = stream ?? null;
    this.node.hidden = !stream;
    this.opener.hidden = Boolean(stream);
  }
}
