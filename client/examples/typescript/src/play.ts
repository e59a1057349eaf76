// Many sessions over one Play stream, through cut connections and restarts of the server.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type Metadata, type ServiceError, status } from "@grpc/grpc-js";
import {
  Call,
  type EnvironmentServiceClient,
  ErrorReason,
  type PlayResponse,
  type Reply,
} from "./gen/stepwire/v1/environment";
import type { Episode } from "./gen/stepwire/v1/episode";

const RETRY_MS = 60_000;
const CALLS_A_MESSAGE = 256;
const BROKEN_CONNECTION = [status.UNAVAILABLE, status.CANCELLED, status.INTERNAL];

/** One episode. Its next call follows from the replies so far, so sending it again is safe. */
export class Rollout {
  digest = "";
  failure = "";
  phase: "opening" | "playing" | "closed" = "opening";
  private readonly sessionId = randomUUID();
  private attempt = 0;
  private taken = 0;

  constructor(private readonly script: Episode) {}

  nextCall(tag: number): Call {
    const { script, sessionId, attempt, taken, digest } = this;
    if (this.phase === "opening") {
      const episode = { ...script, actions: script.actions.slice(0, taken), digest };
      return Call.create({ tag, reset: { episode, sessionId, attempt } });
    }
    if (this.failure || taken === script.actions.length) {
      return Call.create({ tag, close: { sessionId, attempt } });
    }
    // A trainer would ask its model for the action here, once, and keep it until it has a result.
    const action = script.actions[taken];
    return Call.create({ tag, step: { sessionId, action, index: taken + 1, attempt } });
  }

  /** Take in a reply. Returns how many milliseconds to wait before the next call. */
  accept({ reset, step, close, error }: Reply): number {
    if (reset) {
      this.phase = "playing";
      this.digest = reset.digest;
    } else if (step) {
      this.taken += 1;
      this.digest = step.result!.digest;
    } else if (close) {
      this.phase = "closed";
    } else if (error?.retryAfterMs) {
      return error.retryAfterMs;
    } else if (error?.reason === ErrorReason.ERROR_REASON_UNKNOWN_SESSION) {
      this.phase = "opening";
      this.attempt += 1;
    } else {
      // An error is never a reward: this rollout is dropped, and the others go on.
      this.phase = this.failure ? "closed" : "playing";
      this.failure ||= error?.message ?? "The reply is of an unknown kind.";
    }
    return 0;
  }
}

export async function playAll(
  client: EnvironmentServiceClient,
  metadata: Metadata,
  scripts: Episode[],
): Promise<Rollout[]> {
  // A rollout has one call out at a time, so its place in this list serves as the call's tag.
  const rollouts = scripts.map((script) => new Rollout(script));
  const unfinished = () => [...rollouts.keys()].filter((tag) => rollouts[tag].phase !== "closed");
  let progressedAt = Date.now();

  async function pause(milliseconds: number, cause: string) {
    if (Date.now() - progressedAt > RETRY_MS) throw new Error(`Gave up retrying. ${cause}`);
    await sleep(milliseconds * (1 + Math.random()));
  }

  while (unfinished().length > 0) {
    const stream = client.play(metadata);
    const send = (tags: number[]) => {
      const calls = tags.map((tag) => rollouts[tag].nextCall(tag));
      while (calls.length > 0) stream.write({ calls: calls.splice(0, CALLS_A_MESSAGE) });
    };
    try {
      send(unfinished());
      for await (const { replies } of stream as AsyncIterable<PlayResponse>) {
        const waits = replies.map((reply) => rollouts[reply.tag].accept(reply));
        if (waits.includes(0)) progressedAt = Date.now();
        if (waits.some(Boolean)) await pause(Math.max(...waits), "The server stays busy.");
        send(replies.map(({ tag }) => tag).filter((tag) => rollouts[tag].phase !== "closed"));
        if (unfinished().length === 0) stream.end();
      }
    } catch (error) {
      if (!BROKEN_CONNECTION.includes((error as ServiceError).code)) throw error;
      await pause(100, (error as ServiceError).message);
    }
  }
  return rollouts;
}
