// The process's persistent worker threads.
#pragma once

namespace mcesid {

struct Job {
  void (*call)(const void* context, int part);
  const void* context;
};

// Calls the job for parts 0 to parts - 1 and waits for them all. A part's exception is rethrown.
void run_on_pool(int parts, Job job);

}  // namespace mcesid
