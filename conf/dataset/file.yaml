# What --data and its flags set. docs/data.md describes them.
name: file
path: null
target: null
features: null
drop: null
categorical: null
numeric: null
missing: null
sheet: null
header: null
separator: null
decimal: null
encoding: null
