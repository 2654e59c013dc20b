# shellcheck shell=bash disable=SC2154
# The job is on one cluster now, which Slurm's commands find by themselves.
unset SLURM_CLUSTERS "${!SQUEUE_@}"

say() { echo "shardwise: job $SLURM_JOB_ID $*"; }
finish() { say "ends with status $1" && exit "$1"; }
fact() { squeue --noheader --states=all --jobs="$SLURM_JOB_ID" --Format="$1" | tr -d ' '; }
overran() { [[ $(fact Reason) == TimeLimit ]]; }
preempted() { [[ $(fact PreemptTime) == *[0-9]* ]]; }

# The program reads the job's files, and decides what follows an attempt.
ask() {
    "${program[@]}" supervise "${run[@]/#/--word=}" "$@" | sed -n 's/^shardwise answers: //p' | grep .
}

say "begins attempt $attempt of at most $most_attempts"

# Slurm may requeue a job before its run has begun, so the attempt's number cannot tell whether the
# output has been overwritten. The first attempt that gets here notes what is to be discarded.
if [[ $overwrite_notes ]]; then
    found="$SLURM_JOB_ID $(ask stamp)" || finish 1
    noted=
    if ((attempt > 1)) && [[ -e $overwrite_notes ]]; then
        noted=$(sed -n "/^$SLURM_JOB_ID /h; \${x;p}" <"$overwrite_notes") || finish 1
    fi
    if [[ -z $noted ]]; then
        { echo "$found" >>"$overwrite_notes" && sync -- "$overwrite_notes"; } || finish 1
    fi
    if [[ -z $noted || $noted == "$found" ]]; then
        command=("${command_to_overwrite[@]}")
    fi
fi

before=$(ask progress)

# Only now is it known how many ranks there are, on which cluster, and what the set-up has chosen.
if [[ $mpi_if_no_default && -z ${SLURM_MPI_TYPE:-} ]] &&
    ((${SLURM_NTASKS:-${SLURM_NTASKS_PER_NODE:-1}} > 1 || SLURM_JOB_NUM_NODES > 1)) &&
    [[ $(scontrol show config) =~ MpiDefault\ *=\ (none|\(null\)) ]]; then
    launcher+=("--mpi=$mpi_if_no_default")
fi

# Not every version of srun inherits this by itself.
[[ -z ${SLURM_CPUS_PER_TASK:-} ]] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
"${launcher[@]}" "${command[@]}" &
step=$!

# USR1 warns of the time limit, and makes the ranks commit and stop. TERM comes at the limit.
out_of_time=
trap 'kill -USR1 "$step" 2>/dev/null' USR1
trap 'if overran; then out_of_time=yes; fi' TERM
while [[ -z $out_of_time ]] && kill -0 "$step" 2>/dev/null; do wait "$step"; done

status=75
if [[ -z $out_of_time ]]; then
    wait "$step"
    status=$?
fi

restarts=$(fact RestartCnt)
if [[ $restarts =~ ^[0-9]+$ ]] && ((restarts >= attempt)); then
    say "has been requeued by Slurm and will resume by itself; do not submit it again"
    exit 75
fi

facts=(--before="$before" --status="$status" --attempt="$attempt" --most-attempts="$most_attempts")
if preempted; then facts+=(--preempted); fi
# The time limit may come between two questions, so the state is asked for first.
state=$(fact State)
if [[ $out_of_time ]] || overran; then
    facts+=(--timed-out)
elif [[ $state == @(COMPLETING|CANCELLED|PREEMPTED) ]]; then
    facts+=(--cancelled)
fi
read -r verdict advice <<<"$(ask verdict "${facts[@]}")"

if [[ $verdict != requeue ]]; then
    [[ -z $advice ]] || say "$advice"
    finish "${verdict:-$status}"
elif scontrol requeue "$SLURM_JOB_ID"; then
    say "has requeued itself and will resume; do not submit it again"
    exit 75
fi
say "cannot be requeued; submit it again to resume"
finish 75
