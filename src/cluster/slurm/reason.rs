//! What the reason that Slurm gives for a pending job says about its prospects.

/// Why a job has not started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Delay {
    /// It waits for its turn, or for something that it asked to wait for.
    Ordinary,
    /// A limit or a hold that may pass by itself, or may need somebody to act.
    Uncertain,
    /// It asks for what no job may have. Slurm accepts such a job, and leaves it pending.
    Endless,
}

impl Delay {
    /// `partitions` has commas between those that the job may run in.
    pub(super) fn new(reason: &str, partitions: &str) -> Self {
        let is_endless = match reason {
            "None" | "Priority" | "Resources" | "BeginTime" | "Dependency" | "Prolog"
            | "Cleaning" => return Self::Ordinary,
            "DependencyNeverSatisfied" => return Self::Endless,
            "AccountNotAllowed" | "BadConstraints" | "MaxMemPerLimit" | "PartitionConfig"
            | "PartitionNodeLimit" | "PartitionTimeLimit" | "QOSNotAllowed" => true,
            // Limits for a user, an account or a group also count their other jobs, which may end.
            _ if reason.starts_with("QOSMax") || reason.starts_with("AssocMax") => {
                reason.contains("PerJob") || reason.contains("PerNode")
            }
            _ => reason.starts_with("QOSMin"),
        };
        // The reason is that of one partition, and another may take the job.
        if is_endless && !partitions.contains(',') { Self::Endless } else { Self::Uncertain }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_limit_on_the_job_itself_is_endless() {
        let check = |reasons: &str, partitions, expected| {
            for reason in reasons.split_whitespace() {
                assert_eq!(Delay::new(reason, partitions), expected, "{reason}");
            }
        };
        let of_the_job = "QOSMaxWallDurationPerJobLimit QOSMaxMemoryPerNode QOSMinCpuNotSatisfied \
                          AssocMaxCpuPerJobLimit AssocMaxGRESMinutesPerJob PartitionNodeLimit";
        check(of_the_job, "short", Delay::Endless);
        check(of_the_job, "short,long", Delay::Uncertain);
        let shared = "QOSMaxJobsPerUserLimit QOSMaxSubmitJobPerUserLimit QOSMaxNodePerUserLimit \
                      QOSGrpCpuLimit AssocMaxJobsLimit AssocGrpBillingMinutes MaxNodePerAccount";
        check(shared, "short", Delay::Uncertain);
        check("None Priority Resources Dependency", "short", Delay::Ordinary);
    }
}
