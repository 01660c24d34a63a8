#pragma once

#include <optional>

// What a launcher says in the environment: torchrun, else Slurm, else MPI.

namespace headrace {

struct Ranks {
  int rank = 0;
  int world_size = 1;
};

// Nothing if no launcher started this process. Throws ArgumentError if its variables make no sense.
std::optional<Ranks> launcher_ranks();

// At least 1.
int ranks_on_this_host();

// This rank's place among those.
int local_rank();

// Slurm and MPI often give each rank its own cores. torchrun does not.
bool ranks_may_be_bound();

}  // namespace headrace
