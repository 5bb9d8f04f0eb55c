"""Publishing events exactly once, however often it is tried."""

from datetime import timedelta

from redis import Redis

from colpo.bus.streams import DATA_FIELD

# The shebang has a server that is out of memory refuse the whole script, never half of it.
_PUBLISH_ONCE = r"""#!lua
if redis.call('EXISTS', KEYS[2]) == 1 then return 0 end
local lines, start = ARGV[2], 1
while start <= #lines do
  local stop = string.find(lines, '\n', start, true) or #lines + 1
  redis.call('XADD', KEYS[1], '*', ARGV[1], string.sub(lines, start, stop - 1))
  start = stop + 1
end
redis.call('SET', KEYS[2], '', 'EX', ARGV[3])
return 1
"""


def publish_once(
    redis: Redis, stream: str, parcel_id: str, lines: bytes, remembered: timedelta
) -> None:
    """Add each line as an entry, unless this parcel was published within `remembered`."""
    marker, seconds = f"colpo:published:{parcel_id}", int(remembered.total_seconds())
    redis.eval(_PUBLISH_ONCE, 2, stream, marker, DATA_FIELD, lines, seconds)
