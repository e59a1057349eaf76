// Plays the Episodes on standard input, one to a line, and prints the digest that each ends with.
//
//   stepwire solve dataops --seeds 0:100 | node dist/main.js localhost:50051 unary|stream|play

import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { credentials, type CallOptions, Metadata, type ServiceError } from "@grpc/grpc-js";
import {
  CloseSessionRequest,
  EnvironmentServiceClient,
  ResetRequest,
  type StreamStepResponse,
} from "./gen/stepwire/v1/environment";
import { Episode } from "./gen/stepwire/v1/episode";
import { playAll } from "./play";

const CHANNEL_OPTIONS = {
  "grpc.max_receive_message_length": 32 << 20,
  "grpc.keepalive_time_ms": 15_000,
  "grpc.keepalive_timeout_ms": 15_000,
  "grpc.keepalive_permit_without_calls": 1,
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 1_000,
};

const metadata = new Metadata();
if (process.env.STEPWIRE_TOKEN) {
  metadata.set("authorization", `Bearer ${process.env.STEPWIRE_TOKEN}`);
}

const deadline = (): CallOptions => ({ deadline: Date.now() + 300_000 });

type Done<Response> = (error: ServiceError | null, response: Response) => void;

function unary<Response>(start: (done: Done<Response>) => void): Promise<Response> {
  return new Promise((resolve, reject) =>
    start((error, response) => (error ? reject(error) : resolve(response))),
  );
}

/** One RPC for each call: the simplest client. With `stream`, it also prints partials. */
async function playOne(client: EnvironmentServiceClient, script: Episode, stream: boolean) {
  const sessionId = randomUUID();
  const episode = { ...script, actions: [], digest: "" };
  const reset = ResetRequest.create({ episode, sessionId });
  let { digest } = await unary<{ digest: string }>((done) =>
    client.reset(reset, metadata, deadline(), done),
  );
  try {
    for (const [taken, action] of script.actions.entries()) {
      const step = { sessionId, action, index: taken + 1 };
      if (stream) {
        const events: AsyncIterable<StreamStepResponse> = client.streamStep(
          { step },
          metadata,
          deadline(),
        );
        for await (const { partial, result } of events) {
          if (partial) console.log(`partial ${JSON.stringify(partial.text)}`);
          if (result) digest = result.digest;
        }
      } else {
        const { result } = await unary<{ result?: { digest: string } }>((done) =>
          client.step(step, metadata, deadline(), done),
        );
        digest = result!.digest;
      }
    }
    return digest;
  } finally {
    const close = CloseSessionRequest.create({ sessionId });
    await unary((done) => client.closeSession(close, metadata, deadline(), done));
  }
}

async function main([address, mode]: string[]) {
  if (!["unary", "stream", "play"].includes(mode)) {
    throw new Error("usage: main.js HOST:PORT unary|stream|play < episodes.jsonl");
  }
  const lines = readFileSync(0, "utf8").split("\n").filter(Boolean);
  const scripts = lines.map((line) => Episode.fromJSON(JSON.parse(line)));
  const client = new EnvironmentServiceClient(
    address,
    credentials.createInsecure(),
    CHANNEL_OPTIONS,
  );
  try {
    if (mode === "play") {
      for (const { digest, failure } of await playAll(client, metadata, scripts)) {
        console.log(failure ? `failed ${JSON.stringify(failure)}` : `digest ${digest}`);
      }
    } else {
      for (const script of scripts) {
        console.log(`digest ${await playOne(client, script, mode === "stream")}`);
      }
    }
  } finally {
    client.close();
  }
}

main(process.argv.slice(2)).catch((error: Error) => {
  console.error(error.message);
  process.exitCode = 1;
});
