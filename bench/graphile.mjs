// One process of Graphile Worker that drains its queue, with a local queue of 500 and batched completion.
import { createRequire } from "node:module";

const { run, Logger } = createRequire(`${process.env.GRAPHILE_WORKER}/`)("graphile-worker");
let hasWorked = false;
let isStopping = false;
const runner = await run({
  connectionString: process.env.URL,
  concurrency: 24,
  noHandleSignals: true,
  logger: new Logger(() => () => {}),
  taskList: { transmitaip: () => void (hasWorked = true) },
  preset: { worker: { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 } },
});
runner.events.on("localQueue:getJobs:complete", ({ jobs }) => {
  if (jobs.length > 0 || !hasWorked || isStopping) return;
  isStopping = true;
  setTimeout(() => runner.stop(), 10);
});
await runner.promise;
