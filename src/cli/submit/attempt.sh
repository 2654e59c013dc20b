# shellcheck shell=bash disable=SC2154
# The job is on one cluster now, which Slurm's commands find by themselves.
unset SLURM_CLUSTERS "${!SQUEUE_@}"

say() { echo "shardwise: job $SLURM_JOB_ID $*"; }
finish() { say "ends with status $1" && exit "$1"; }
fact() { squeue --noheader --states=all --jobs="$SLURM_JOB_ID" --Format="$1" | tr -d ' '; }
overran() { [[ $(fact Reason) == TimeLimit ]]; }
preempted() { [[ $(fact PreemptTime) == *[0-9]* ]]; }

ask_status() { "${program[@]}" status --json ${each:+"$each"} -- "$output" 2>/dev/null; }

# Sets what the job has re-sliced, committed or merged, and how often its hook has crashed or overrun.
read_progress() {
    local report
    report=$(ask_status)
    committed=$(grep -oE '"(done|failed|merged_bytes|merged_files|resliced_slabs)": ?[1-9][0-9]*' <<<"$report")
    deaths=0
    if [[ $keep_going && $report =~ \"deaths\":\ ?([0-9]+) ]]; then deaths=${BASH_REMATCH[1]}; fi
}

# Changes when a run overwrites the output, since each new manifest holds a random number.
stamp() {
    if [[ $each ]]; then
        ask_status | grep -oE '"stamp": ?"[^"]*"'
    elif [[ -e $manifest ]]; then
        cksum <"$manifest"
    elif [[ -e ${manifest%/*}/stages/1.h5.shards/manifest.json ]]; then
        cksum <"${manifest%/*}/stages/1.h5.shards/manifest.json"
    elif [[ -e $output ]]; then
        TZ=UTC stat --dereference --format='%s %y' -- "$output"
    fi
}

say "begins attempt $attempt of at most $most_attempts"

# Slurm may requeue a job before its run has begun, so the attempt's number cannot tell whether the
# output has been overwritten. The first attempt that gets here notes what is to be discarded.
overwriting=
if [[ $overwrite_notes ]]; then
    found="$SLURM_JOB_ID $(stamp)" || finish 1
    noted=
    if ((attempt > 1)) && [[ -e $overwrite_notes ]]; then
        noted=$(sed -n "/^$SLURM_JOB_ID /h; \${x;p}" <"$overwrite_notes") || finish 1
    fi
    if [[ -z $noted ]]; then
        { echo "$found" >>"$overwrite_notes" && sync -- "$overwrite_notes"; } || finish 1
    fi
    if [[ -z $noted || $noted == "$found" ]]; then
        overwriting=yes
        arguments=("${arguments_to_overwrite[@]}")
    fi
fi

read_progress
committed_before=$committed deaths_before=$deaths

# Only now is it known how many ranks there are, on which cluster, and what the set-up has chosen.
if [[ $mpi_if_no_default && -z ${SLURM_MPI_TYPE:-} ]] &&
    ((${SLURM_NTASKS:-${SLURM_NTASKS_PER_NODE:-1}} > 1 || SLURM_JOB_NUM_NODES > 1)) &&
    [[ $(scontrol show config) =~ MpiDefault\ *=\ (none|\(null\)) ]]; then
    launcher+=("--mpi=$mpi_if_no_default")
fi

# Not every version of srun inherits this by itself.
[[ -z ${SLURM_CPUS_PER_TASK:-} ]] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
"${launcher[@]}" "${program[@]}" "${arguments[@]}" &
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

# Under --keep-going, each death of the hook lets the next attempt get further.
if [[ $keep_going || $status != [03] ]]; then read_progress; fi
if [[ $overwriting && "$SLURM_JOB_ID $(stamp)" != "$found" ]]; then
    committed_before='' deaths_before=0
fi
if ((deaths > deaths_before)); then
    say "saw its hook crash or overrun, which another attempt can get past"
else
    case $status in
    75 | 138) ;; # stopped early, or by USR1 while starting
    0 | 3) finish "$status" ;;
    *) overran || preempted || finish "$status" ;;
    esac
fi

if [[ $(fact State) == @(COMPLETING|CANCELLED|PREEMPTED) ]] && ! overran; then
    if preempted; then how="preempted and not requeued"; else how=cancelled; fi
    say "was $how; submit it again to resume"
elif [[ -z $committed || $committed == "$committed_before" ]] &&
    ((deaths <= deaths_before)) && ! preempted; then
    say "made no progress, so it is not requeued; give it more time"
elif ((attempt >= most_attempts)); then
    say "has had its $most_attempts attempts; submit it again to resume"
elif scontrol requeue "$SLURM_JOB_ID"; then
    say "has requeued itself and will resume; do not submit it again"
    exit 75
else
    say "cannot be requeued; submit it again to resume"
fi
finish 75
