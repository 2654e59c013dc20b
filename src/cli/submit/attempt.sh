# shellcheck shell=bash disable=SC2154
say() { echo "shardwise: job $SLURM_JOB_ID $*"; }
finish() { say "ends with status $1" && exit "$1"; }
state() { unset "${!SQUEUE_@}" && squeue --noheader --states=all --jobs="$SLURM_JOB_ID" --format="%T %r"; }
overran() { [[ $(state) == *TimeLimit ]]; }
progress() { "$program" status --json -- "$output" 2>/dev/null | grep -oE '"(done|failed)": ?[1-9][0-9]*'; }

say "begins attempt $attempt of at most $most_attempts"
before=$(progress)

# Not every version of srun inherits this by itself.
[[ -z ${SLURM_CPUS_PER_TASK:-} ]] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
"${launcher[@]}" "$program" "${arguments[@]}" &
step=$!

# USR1 warns of the time limit, and makes the ranks commit and stop. TERM comes at the limit.
out_of_time=
trap 'kill -USR1 "$step" 2>/dev/null' USR1
trap 'if overran; then out_of_time=yes; fi' TERM
while [[ -z $out_of_time ]] && kill -0 "$step" 2>/dev/null; do wait "$step"; done

if [[ -z $out_of_time ]]; then
    wait "$step"
    status=$?
    case $status in
    75 | 138) ;; # stopped early, or by USR1 while starting
    0 | 3) finish "$status" ;;
    *) overran || finish "$status" ;;
    esac
fi

after=$(progress)
if [[ $(state) == @(COMPLETING|CANCELLED|PREEMPTED)* ]] && ! overran; then
    say "was cancelled; submit it again to resume"
elif [[ -z $after || $after == "$before" ]]; then
    say "made no progress, so it is not requeued; give it more time"
elif ((attempt >= most_attempts)); then
    say "has had its $most_attempts attempts; submit it again to resume"
elif scontrol requeue "$SLURM_JOB_ID"; then
    exit 75
else
    say "cannot be requeued; submit it again to resume"
fi
finish 75
