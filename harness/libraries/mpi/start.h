// The start and the end of MPI.
#pragma once

namespace ranktest::internal::mpi {

// For a program that exits: reports it if MPI is still running.
void ReportMissingFinalize();

}  // namespace ranktest::internal::mpi
