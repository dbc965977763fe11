// Runs the kernels on one thread and on several, and prints what they give.
#include "results.hpp"

int main() {
  for (const int threads : {1, 3}) {
    const mcesid::Team team{threads, 1};
    mcesid::platforms::print_enumerated(team);
    mcesid::platforms::print_factored(team);
  }
}
