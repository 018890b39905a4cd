# What doctor's pod runs. It prints facts, a tab between fields, and pod.py judges them.
# Arguments: SYSFS DEV BINARY PROGRAM...
shopt -s nullglob
sys=$1 dev=$2 binary=$3
shift 2
fact() { local IFS=$'\t'; printf '%s\n' "$*"; }

for program; do
  path=$(type -P -- "$program") && [[ -x $path ]] || fact missing "$program"
done
if path=$(type -P -- "$binary") && libraries=$(ldd "$path" 2>/dev/null); then
  while read -r library rest; do
    [[ $rest == *"not found"* ]] && fact unlinked "$library"
  done <<<"$libraries"
  grep -qa MPI_Init "$path" 2>/dev/null
  (($? == 1)) && fact without-mpi "$binary"
fi
for port in "$sys"/class/infiniband/*/ports/*; do
  hca=${port%/ports/*} access=closed
  for verbs in "$hca"/device/infiniband_verbs/*; do
    [[ -r $dev/infiniband/${verbs##*/} && -w $dev/infiniband/${verbs##*/} ]] && access=open
  done
  fact port "${hca##*/}:${port##*/}" "$access" "$(<"$port/state")" "$(<"$port/rate")"
done 2>/dev/null
fact done
