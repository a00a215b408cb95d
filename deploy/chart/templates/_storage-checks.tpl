{{/* Refuses the pools that would stop every agent, and the classes that Berth could not use. A test holds both to the programs. */}}

{{/* "true" if the text is a regular expression. One that is not matches nothing. */}}
{{- define "berth.isPattern" }}{{ if regexMatch (print "|" .) "" }}true{{ end }}{{ end }}

{{/* Takes agent.pools. */}}
{{- define "berth.checkPools" }}
{{- $pools := list }}
{{- range $index, $written := . }}
  {{- $pool := dict "path" (printf "agent.pools[%d]" $index) "labels" ($written.nodeSelector | default dict) "nodes" list }}
  {{- range $written.nodes }}{{ $_ := set $pool "nodes" (append $pool.nodes (toString . | trim | lower)) }}{{ end }}
  {{- range $key, $value := omit $written "nodes" "nodeSelector" }}
    {{- $text := ternary $value (toJson $value) (kindIs "string" $value) | trim }}
    {{- with include "berth.pool.mistake" (dict "pool" $written "key" $key "text" $text) }}
      {{- fail (printf "%s.%s is %s, but %s" $pool.path $key $text .) }}
    {{- end }}
    {{- if eq $key "directory" }}
      {{- $_ := set $pool "directory" (print (clean $text) "/") }}
    {{- else if regexMatch "^(name|volumeGroup|thinPool)" $key }}
      {{- $_ := set $pool "name" (trimPrefix "/dev/" $text | trimSuffix "/") }}
    {{- end }}
  {{- end }}
  {{- range $pools }}{{ include "berth.pool.checkPair" (list . $pool) }}{{ end }}
  {{- $pools = append $pools $pool }}
{{- end }}
{{- $everywhere := 0 }}
{{- range $pools }}{{ if not (or .nodes .labels) }}{{ $everywhere = add1 $everywhere }}{{ end }}{{ end }}
{{- if gt $everywhere 64 }}{{ fail "agent.pools may give a node 64 pools at most" }}{{ end }}
{{- end }}

{{/* What is wrong with one key of a pool, if anything. Takes pool, key and text. */}}
{{- define "berth.pool.mistake" }}
{{- $isThin := or .pool.thinPool .pool.thinPoolPattern }}
{{- $digits := "^\\+?([0-9]+\\.?[0-9]*|\\.[0-9]+)" }}
{{- $number := regexFind $digits .text | float64 }}
{{- $unit := regexReplaceAll $digits .text "" | trim | upper }}
{{- $power := get (dict "K" 1 "M" 2 "G" 3 "T" 4 "P" 5 "E" 6) (trunc 1 $unit) | default 0 }}
{{- $bytes := $number }}
{{- range until (int $power) }}{{ $bytes = mulf $bytes (contains "I" $unit | ternary 1024 1000) }}{{ end }}
{{- $isSize := and (regexMatch $digits .text) (regexMatch "^(([KMGTPE]I?)?B?|E\\+?[0-9]+)$" $unit) }}
{{- $lvmName := "[-A-Za-z0-9+_.]+" }}
{{- if and (has .key (list "budget" "keepFree")) (not .pool.directory) -}}
  that key is for directory pools; use reserve
{{- else if and (eq .key "name") (not .pool.directory) -}}
  an LVM pool has the name that LVM gives it; leave out name
{{- else if and (eq .key "devices") .pool.directory -}}
  that key is for LVM pools
{{- else if and (has .key (list "overcommit" "dataThreshold" "metadataThreshold")) (not $isThin) -}}
  that key is for thin pools
{{- else if and (eq .key "directory") (or (has ".." (splitList "/" .text)) (eq (clean .text) "/")) -}}
  it must be a directory of the pool's own, with no ".." in its path
{{- else if and (eq .key "volumeGroup") (not (regexMatch (printf "^(/dev/)?%s/*$" $lvmName) .text)) -}}
  it must be one name, in letters, digits, '+', '_', '.' and '-'
{{- else if and (eq .key "thinPool") (not (regexMatch (printf "^(/dev/)?%s/%s/*$" $lvmName $lvmName) .text)) -}}
  it must be GROUP/POOL, in letters, digits, '+', '_', '.' and '-'
{{- else if and (hasSuffix "Pattern" .key) (not (and .text (include "berth.isPattern" .text))) -}}
  it must be a regular expression
{{- else if and (eq .key "overcommit") (not (and (has $unit (list "" "X")) (ge $number 1.0) (le $number 1000.0))) -}}
  it must be a number from 1 to 1000, such as 2.5
{{- else if and (hasSuffix "Threshold" .key) (not (and (has $unit (list "" "%")) (gt $number 1.0) (le $number 100.0))) -}}
  it must be a percentage above 1 and up to 100, such as 90%
{{- else if and (eq .key "budget") (not (and $isSize (ge $bytes 1048576.0))) -}}
  it must be a size of at least 1Mi, such as 100Gi
{{- else if has .key (list "keepFree" "reserve") }}
  {{- $isShare := and (regexMatch $digits .text) (eq $unit "%") (lt $number 100.0) }}
  {{- if not (or $isShare (and $isSize (or (eq $bytes 0.0) (gt $bytes 100.0)))) -}}
  it must be a size such as 20Gi, or a percentage below 100 such as 15%
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes a list of two pools. They are sure to meet if they share a node and one's labels imply the other's. */}}
{{- define "berth.pool.checkPair" }}
{{- $one := first . }}
{{- $other := last . }}
{{- $shareNode := not (and $one.nodes $other.nodes) }}
{{- range $one.nodes }}{{ $shareNode = or $shareNode (has . $other.nodes) }}{{ end }}
{{- $both := merge (dict) $one.labels $other.labels }}
{{- $agree := deepEqual $both (merge (dict) $other.labels $one.labels) }}
{{- if and $shareNode $agree (eq (len $both) (max (len $one.labels) (len $other.labels) | int)) }}
  {{- if eq $one.name $other.name }}
    {{- fail (printf "%s and %s give one node two pools named %s" $one.path $other.path $one.name) }}
  {{- else if and $one.directory $other.directory (or (hasPrefix $one.directory $other.directory) (hasPrefix $other.directory $one.directory)) }}
    {{- fail (printf "the directories of %s and %s overlap" $one.path $other.path) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes storageClasses. */}}
{{- define "berth.checkClasses" }}
{{- $defaults := list }}
{{- range $name, $class := . }}
{{- if dig "enabled" true $class }}
  {{- $path := print "storageClasses." $name }}
  {{- if or $class.default (eq (dig "annotations" "storageclass.kubernetes.io/is-default-class" "" $class) "true") }}
    {{- $defaults = append $defaults $path }}
  {{- end }}
  {{- $valid := eq (dig "driver" "" $class) "rbd" | ternary (list "pool") (list "pools" "poolPattern" "poolKind") }}
  {{- range $written, $value := $class.parameters }}
    {{- $key := trim $written | lower }}
    {{- $at := printf "%s.parameters.%s" $path $written }}
    {{- $choices := get (dict "poolkind" (list "directory" "thick" "thin") "csi.storage.k8s.io/fstype" (list "ext4" "xfs")) $key }}
    {{- if not (or (hasPrefix "csi.storage.k8s.io/" $written) (has $key (join " " $valid | lower | splitList " "))) }}
      {{- fail (printf "%s is unknown; the valid ones are %s and csi.storage.k8s.io/fstype" $at (join ", " $valid)) }}
    {{- else if and $choices (trim $value) (not (has (trim $value | lower) $choices)) }}
      {{- fail (printf "%s is %s, but it must be one of %s" $at $value (join ", " $choices)) }}
    {{- else if and (eq $key "poolpattern") (not (include "berth.isPattern" (trim $value))) }}
      {{- fail (printf "%s is %s, but it must be a regular expression" $at $value) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
{{- if gt (len $defaults) 1 }}{{ fail (printf "only one class can be the default, but %s are" (join " and " $defaults)) }}{{ end }}
{{- end }}
