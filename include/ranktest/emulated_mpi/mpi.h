/* The functions of MPI that ranktest::emulated_mpi has. See docs/emulation.md. */
#pragma once

#include "mpi_constants.h"

typedef int MPI_Comm;
typedef int MPI_Group;
typedef int MPI_Request;
typedef int MPI_Datatype;
typedef int MPI_Op;
typedef int MPI_Info;
typedef int MPI_Errhandler;
typedef long MPI_Aint;
typedef long MPI_Offset;
typedef long MPI_Count;

typedef struct MPI_Status {
  int ranktest_bytes[2];
  int MPI_SOURCE;
  int MPI_TAG;
  int MPI_ERROR;
} MPI_Status;

#define MPI_IN_PLACE ((void*)-1)  // NOLINT(performance-no-int-to-ptr)
#define MPI_STATUS_IGNORE ((MPI_Status*)1)
#define MPI_STATUSES_IGNORE ((MPI_Status*)1)

#ifdef __cplusplus
extern "C" {
#endif

typedef void MPI_User_function(void* earlier, void* later, int* count, MPI_Datatype* type);

int MPI_Init(int* argc, char*** argv);
int MPI_Init_thread(int* argc, char*** argv, int required, int* provided);
int MPI_Initialized(int* flag);
int MPI_Finalize(void);
int MPI_Finalized(int* flag);
int MPI_Abort(MPI_Comm comm, int code);
int MPI_Query_thread(int* provided);
int MPI_Is_thread_main(int* flag);
int MPI_Get_version(int* version, int* subversion);
int MPI_Get_library_version(char* text, int* length);
int MPI_Get_processor_name(char* text, int* length);
int MPI_Error_string(int code, char* text, int* length);
int MPI_Error_class(int code, int* error_class);
int MPI_Alloc_mem(MPI_Aint bytes, MPI_Info info, void* pointer);
int MPI_Free_mem(void* memory);
int MPIX_Query_cuda_support(void);
double MPI_Wtime(void);
double MPI_Wtick(void);

int MPI_Comm_rank(MPI_Comm comm, int* rank);
int MPI_Comm_size(MPI_Comm comm, int* size);
int MPI_Comm_dup(MPI_Comm comm, MPI_Comm* made);
int MPI_Comm_split(MPI_Comm comm, int color, int key, MPI_Comm* made);
int MPI_Comm_split_type(MPI_Comm comm, int type, int key, MPI_Info info, MPI_Comm* made);
int MPI_Comm_create(MPI_Comm comm, MPI_Group group, MPI_Comm* made);
int MPI_Comm_free(MPI_Comm* comm);
int MPI_Comm_compare(MPI_Comm one, MPI_Comm other, int* result);
int MPI_Comm_set_errhandler(MPI_Comm comm, MPI_Errhandler handler);
int MPI_Comm_get_attr(MPI_Comm comm, int key, void* value, int* flag);
int MPI_Comm_group(MPI_Comm comm, MPI_Group* group);
int MPI_Group_rank(MPI_Group group, int* rank);
int MPI_Group_size(MPI_Group group, int* size);
int MPI_Group_incl(MPI_Group group, int count, const int* ranks, MPI_Group* made);
int MPI_Group_excl(MPI_Group group, int count, const int* ranks, MPI_Group* made);
int MPI_Group_translate_ranks(MPI_Group from, int count, const int* ranks, MPI_Group to,
                              int* results);
int MPI_Group_free(MPI_Group* group);

int MPI_Type_contiguous(int count, MPI_Datatype type, MPI_Datatype* made);
int MPI_Type_commit(MPI_Datatype* type);
int MPI_Type_free(MPI_Datatype* type);
int MPI_Type_size(MPI_Datatype type, int* bytes);
int MPI_Type_get_extent(MPI_Datatype type, MPI_Aint* lower_bound, MPI_Aint* extent);
int MPI_Op_create(MPI_User_function* function, int commutes, MPI_Op* made);
int MPI_Op_free(MPI_Op* op);

int MPI_Send(const void* buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm);
int MPI_Ssend(const void* buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm);
int MPI_Isend(const void* buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request* request);
int MPI_Issend(const void* buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
               MPI_Request* request);
int MPI_Recv(void* buffer, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
             MPI_Status* status);
int MPI_Irecv(void* buffer, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
              MPI_Request* request);
int MPI_Sendrecv(const void* in, int in_count, MPI_Datatype in_type, int to, int in_tag, void* out,
                 int out_count, MPI_Datatype out_type, int from, int out_tag, MPI_Comm comm,
                 MPI_Status* status);
int MPI_Sendrecv_replace(void* buffer, int count, MPI_Datatype type, int to, int in_tag, int from,
                         int out_tag, MPI_Comm comm, MPI_Status* status);
int MPI_Probe(int from, int tag, MPI_Comm comm, MPI_Status* status);
int MPI_Iprobe(int from, int tag, MPI_Comm comm, int* flag, MPI_Status* status);
int MPI_Get_count(const MPI_Status* status, MPI_Datatype type, int* count);

int MPI_Wait(MPI_Request* request, MPI_Status* status);
int MPI_Waitall(int count, MPI_Request* requests, MPI_Status* statuses);
int MPI_Waitany(int count, MPI_Request* requests, int* index, MPI_Status* status);
int MPI_Waitsome(int count, MPI_Request* requests, int* ended, int* indices, MPI_Status* statuses);
int MPI_Test(MPI_Request* request, int* flag, MPI_Status* status);
int MPI_Testall(int count, MPI_Request* requests, int* flag, MPI_Status* statuses);
int MPI_Testany(int count, MPI_Request* requests, int* index, int* flag, MPI_Status* status);
int MPI_Testsome(int count, MPI_Request* requests, int* ended, int* indices, MPI_Status* statuses);
int MPI_Cancel(MPI_Request* request);
int MPI_Test_cancelled(const MPI_Status* status, int* flag);
int MPI_Request_free(MPI_Request* request);

/* Each of these has a form that does not block, with an I and a request. */
#define RANKTEST_MPI_COLLECTIVE(name, nonblocking, ...) \
  int MPI_##name(__VA_ARGS__);                          \
  int MPI_##nonblocking(__VA_ARGS__, MPI_Request* request)
RANKTEST_MPI_COLLECTIVE(Barrier, Ibarrier, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Bcast, Ibcast, void* buffer, int count, MPI_Datatype type, int root,
                        MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Reduce, Ireduce, const void* in, void* out, int count, MPI_Datatype type,
                        MPI_Op op, int root, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Allreduce, Iallreduce, const void* in, void* out, int count,
                        MPI_Datatype type, MPI_Op op, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Scan, Iscan, const void* in, void* out, int count, MPI_Datatype type,
                        MPI_Op op, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Exscan, Iexscan, const void* in, void* out, int count, MPI_Datatype type,
                        MPI_Op op, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, const void* in, void* out,
                        int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Reduce_scatter, Ireduce_scatter, const void* in, void* out,
                        const int* counts, MPI_Datatype type, MPI_Op op, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Gather, Igather, const void* in, int in_count, MPI_Datatype in_type,
                        void* out, int out_count, MPI_Datatype out_type, int root, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Gatherv, Igatherv, const void* in, int in_count, MPI_Datatype in_type,
                        void* out, const int* out_counts, const int* out_offsets,
                        MPI_Datatype out_type, int root, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Allgather, Iallgather, const void* in, int in_count, MPI_Datatype in_type,
                        void* out, int out_count, MPI_Datatype out_type, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Allgatherv, Iallgatherv, const void* in, int in_count, MPI_Datatype in_type,
                        void* out, const int* out_counts, const int* out_offsets,
                        MPI_Datatype out_type, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Scatter, Iscatter, const void* in, int in_count, MPI_Datatype in_type,
                        void* out, int out_count, MPI_Datatype out_type, int root, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Scatterv, Iscatterv, const void* in, const int* in_counts,
                        const int* in_offsets, MPI_Datatype in_type, void* out, int out_count,
                        MPI_Datatype out_type, int root, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Alltoall, Ialltoall, const void* in, int in_count, MPI_Datatype in_type,
                        void* out, int out_count, MPI_Datatype out_type, MPI_Comm comm);
RANKTEST_MPI_COLLECTIVE(Alltoallv, Ialltoallv, const void* in, const int* in_counts,
                        const int* in_offsets, MPI_Datatype in_type, void* out,
                        const int* out_counts, const int* out_offsets, MPI_Datatype out_type,
                        MPI_Comm comm);
#undef RANKTEST_MPI_COLLECTIVE

#ifdef __cplusplus
}
#endif
