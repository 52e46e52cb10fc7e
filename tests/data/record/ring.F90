! Passes 10 doubles round a ring through each of MPI's three Fortran interfaces.
#define PASS \
  call MPI_Irecv(received, 10, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, request, error); \
  call MPI_Send(sent, 10, MPI_DOUBLE_PRECISION, right, 0, MPI_COMM_WORLD, error); \
  call MPI_Wait(request, MPI_STATUS_IGNORE, error); \
  call MPI_Allreduce(MPI_IN_PLACE, sent, 2, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)

subroutine by_header(right)
  include 'mpif.h'
  integer :: right, request, error
  double precision :: sent(10) = 0, received(10)
  PASS
end subroutine

subroutine by_module(right)
  use mpi
  integer :: right, request, error
  double precision :: sent(10) = 0, received(10)
  PASS
end subroutine

program ring
  use mpi_f08
  integer :: rank, ranks, right, error
  type(MPI_Request) :: request
  double precision :: sent(10) = 0, received(10)
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  right = mod(rank + 1, ranks)
  PASS
  call by_header(right)
  call by_module(right)
  call MPI_Finalize()
end program
