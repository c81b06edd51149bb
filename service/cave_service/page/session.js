// Asks the service about a photo. What is shown is always one request's photo, box and answer.
//
// A request is { photo, box, target, versus, hide, rates }, where `hide` is a list of steps to undo.

import * as api from "./api.js";
import { pictureOf } from "./intake.js";
import { attempt, isFinal, progress, say } from "./messages.js";
import { readMaps } from "./photo.js";
import { rememberedRates } from "./rates.js";

const UNFINISHED = "#unfinished";

export class Session {
  shown = null; // { request, options, answer, date }, and later explained, maps, atlases and verified
  #wanted = null; // the last intent, until it has an answer or is refused for good
  #failed = null; // that intent, while it waits for "Try again"
  #asking = new AbortController();
  #filling = new AbortController();

  // `onNone` is called when a request leaves no new answer to show.
  constructor(onAnswer, onMore, onNone) {
    this.onAnswer = onAnswer;
    this.onMore = onMore;
    this.onNone = onNone;
  }

  open(file) {
    const rates = (this.#wanted ?? this.shown?.request)?.rates;
    // The last photo's decision must not stand for this one, if this one gets none.
    if (this.shown?.answer.decision || this.shown?.answer.findings) {
      this.#filling.abort();
      this.shown = null;
      say("", null, UNFINISHED);
      this.onNone();
    }
    return this.#ask({ photo: { file }, rates });
  }

  // A question suits any photo, so it goes to the one that is on its way.
  change(changes) {
    return this.#ask({ ...(this.#wanted ?? this.shown.request), ...changes });
  }

  // A box or a hidden region belongs to the photo on show. `changes` is given the last intent.
  mark(changes) {
    const { request } = this.shown;
    const other = this.#wanted && this.#wanted.photo !== request.photo;
    if (other && this.#failed !== this.#wanted) return;
    const base = other ? request : (this.#wanted ?? request);
    return this.#ask({ ...base, ...changes(base) });
  }

  cancel() {
    const [request, filling] = [this.#wanted, this.shown?.filling];
    this.#wanted = null;
    this.#asking.abort();
    this.#filling.abort();
    this.onNone();
    if (request) say("Cancelled.", () => this.#ask(request));
    if (filling) say("Cancelled before this answer was complete.", () => this.#finish(), UNFINISHED);
  }

  #ask(changes) {
    const request = { box: null, target: null, versus: null, hide: [], ...changes };
    return attempt(() => this.#answer(request), { kind: "photo" });
  }

  async #answer(request) {
    this.#asking.abort();
    this.#asking = new AbortController();
    [this.#wanted, this.#failed] = [request, null];
    const { signal } = this.#asking;
    const { photo, box, target, versus, hide } = request;
    progress(signal, "Reading the photo…");
    try {
      const model = await api.untilAborted(api.model(), signal);
      if (photo.file.size > model.limits.max_bytes) {
        throw new api.Refusal(`${photo.file.name} is over the service's limit of ${model.limits.max_bytes / 1e6} MB.`, 413);
      }
      const hidden = hide.flatMap((step) => step.items).join(";") || null;
      request.rates ??= rememberedRates(model);
      // A what-if is no decision, so it is asked without the rates.
      const options = { box, target, versus, hide: hidden, concepts: model.concepts, pose: true, ...(hidden ? {} : request.rates) };
      const answer = await api.classify(photo.file, options, signal);
      photo.image ??= await pictureOf(photo.file, answer.image, signal);
      signal.throwIfAborted();
      this.#wanted = null;
      this.shown = { request, options, answer, date: new Date().toISOString() };
    } catch (error) {
      signal.throwIfAborted();
      if (isFinal(error)) this.#wanted = null;
      else if (error.status !== 401) this.#failed = request;
      this.onNone();
      throw error;
    } finally {
      progress(signal);
    }
    this.onAnswer(this.shown);
    this.#finish();
  }

  #finish() {
    return attempt(() => this.#fill(this.shown), { slot: UNFINISHED });
  }

  // The heatmaps come first, then the objects, and last the effects, which take longest.
  async #fill(shown) {
    this.#filling.abort();
    this.#filling = new AbortController();
    const { signal } = this.#filling;
    const { answer, options, request } = shown;
    const { file } = request.photo;
    const stage = async (words, work) => {
      progress(signal, words);
      Object.assign(shown, await api.untilAborted(work(), signal));
      signal.throwIfAborted();
      this.onMore(shown);
    };
    shown.filling = signal;
    try {
      if (!shown.maps) {
        await stage("Tracing the heatmaps…", async () => {
          const names = [answer.target, ...(answer.contrast ? [answer.contrast.rival] : [])];
          const [explained, ...atlases] = await Promise.all([api.explain(file, options, signal), ...names.map(api.atlas)]);
          return { explained, atlases, maps: await readMaps(explained) };
        });
      }
      if (!request.photo.objects && !answer.findings) {
        await stage("Looking for objects…", async () => {
          request.photo.objects = (await api.classify(file, { objects: true, concepts: 0 }, signal)).objects;
        });
      }
      if (!shown.verified && answer.label !== null && !answer.findings && answer.parts.length && !answer.contrast) {
        const concepts = Math.min(options.concepts, answer.parts.length, 6);
        await stage("Hiding each part in turn…", async () => ({
          verified: await api.classify(file, { ...options, concepts, pose: false, verify: true }, signal),
        }));
      }
    } finally {
      progress(signal);
      if (shown.filling === signal) shown.filling = null;
    }
  }
}
