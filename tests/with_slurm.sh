#!/usr/bin/env bash
# Runs a command beside two private one-node Slurm clusters on loopback, `test` and `other`.
# Needs root, and Debian or Ubuntu.
#
# As at many sites, JobRequeue is 0, the partition `gpu` refuses a job without a GPU, and a
# partition is hidden. The GPUs are placeholders: Slurm allocates them, and nothing computes on them.
set -euo pipefail
for program in slurmctld slurmdbd mariadbd munged; do
  command -v $program >/dev/null && continue
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    slurm-wlm slurmdbd mariadb-server munge
done
directory=$(mktemp -d)
chmod 755 "$directory"
node=$(hostname -s)
munge_socket=$directory/munge.socket
export SLURM_CONF=$directory/test/slurm.conf

stop_daemons() {
  if [ -n "${is_ready:-}" ]; then
    timeout 10 scancel --me --clusters=test || true
    timeout 10 scancel --me --clusters=other || true
    sleep 3 # slurmd must outlive the jobs that it kills
  else
    tail "$directory"/*.log >&2
  fi
  for process_id in $(jobs -p | tac); do
    kill "$process_id" 2>/dev/null || true
    wait "$process_id" || true
  done
  rm -rf "$directory"
}
trap stop_daemons EXIT

wait_until() {
  for _ in $(seq 60); do
    if "$@" >/dev/null 2>&1; then return; fi
    sleep 1
  done
  echo "timeout: $*" >&2
  exit 1
}

is_idle() {
  sinfo --clusters="$1" --noheader --format=%T | grep -qx idle
}

# Arguments: the cluster's name, the controller's port, the node's port.
write_configuration() {
  local cluster_directory=$directory/$1
  mkdir -p "$cluster_directory"/{state,spool}
  cat >"$cluster_directory/slurm.conf" <<EOF
ClusterName=$1
SlurmctldHost=$node(127.0.0.1)
SlurmctldPort=$2
SlurmdPort=$3
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$munge_socket,cred_expire=10
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=16819
AccountingStoragePass=$munge_socket
StateSaveLocation=$cluster_directory/state
SlurmdSpoolDir=$cluster_directory/spool
SlurmctldPidFile=$cluster_directory/slurmctld.pid
SlurmdPidFile=$cluster_directory/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
KillWait=2
JobRequeue=0
JobSubmitPlugins=lua
GresTypes=gpu,scratch
NodeName=$node NodeAddr=127.0.0.1 CPUs=8 RealMemory=4000 Gres=gpu:2,scratch:10 State=UNKNOWN
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=gpu Nodes=ALL State=UP
PartitionName=hidden Nodes=ALL Hidden=YES State=UP
EOF
  cat >"$cluster_directory/gres.conf" <<EOF
Name=gpu File=/dev/zero
Name=gpu File=/dev/full
Name=scratch Count=10 Flags=CountOnly
EOF
  cat >"$cluster_directory/job_submit.lua" <<EOF
function slurm_job_submit(job)
  local resources = (job.tres_per_node or "") .. (job.tres_per_job or "")
  if job.partition == "gpu" and not resources:find("gpu") then
    slurm.log_user("the partition gpu requires a GPU")
    return slurm.ERROR
  end
  return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
EOF
}

write_configuration test 16817 16818
write_configuration other 16820 16821
# `sbatch --clusters` finds the second cluster through the accounting database.
cat >"$directory/test/slurmdbd.conf" <<EOF
AuthInfo=socket=$munge_socket
CommunicationParameters=NoInAddrAny
DbdHost=$node
DbdAddr=127.0.0.1
DbdPort=16819
SlurmUser=root
PidFile=$directory/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
EOF
chmod 600 "$directory/test/slurmdbd.conf"

mungekey --create --keyfile "$directory/munge.key"
munged --foreground --force --socket "$munge_socket" --key-file "$directory/munge.key" \
  --pid-file "$directory/munge.pid" --seed-file "$directory/munge.seed" 2>"$directory/munge.log" &
mariadb_options=(--no-defaults --user=root --datadir="$directory/mariadb")
mariadb-install-db "${mariadb_options[@]}" --skip-test-db >"$directory/mariadb.log" 2>&1
mariadbd "${mariadb_options[@]}" --skip-networking --socket="$directory/mariadb.socket" \
  --innodb-flush-log-at-trx-commit=0 >>"$directory/mariadb.log" 2>&1 &
wait_until test -S "$directory/mariadb.socket"
MYSQL_UNIX_PORT=$directory/mariadb.socket slurmdbd -D >"$directory/slurmdbd.log" 2>&1 &
wait_until sacctmgr show cluster
for cluster in test other; do
  for daemon in slurmctld slurmd; do
    SLURM_CONF=$directory/$cluster/slurm.conf $daemon -D >"$directory/$cluster-$daemon.log" 2>&1 &
  done
  wait_until is_idle $cluster
done
is_ready=yes
"$@"
