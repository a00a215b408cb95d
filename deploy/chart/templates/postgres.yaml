{{- define "berth.postgres.pod" }}
{{- $secret := include "berth.secret" (dict "root" . "store" "postgres") }}
{{- /* Over TCP, because the server that initialises a new database listens only on its socket. */}}
{{- $probe := list "pg_isready" "--host=127.0.0.1" "--username=berth" | toJson }}
container:
  args: [-c, hba_file=/docker-entrypoint-initdb.d/pg_hba.conf]
  env:
    - {name: POSTGRES_USER, value: berth}
    - {name: POSTGRES_DB, value: berth}
    - {name: PGDATA, value: /var/lib/postgresql/berth}
    - name: POSTGRES_PASSWORD
      valueFrom:
        secretKeyRef: {name: {{ quote $secret }}, key: password}
    - name: READER_PASSWORD
      valueFrom:
        secretKeyRef: {name: {{ quote $secret }}, key: reader-password, optional: {{ ne .Values.postgres.existingSecret "" }}}
  ports:
    - {name: postgres, containerPort: 5432}
  startupProbe: {exec: {command: {{ $probe }}}, timeoutSeconds: 5, periodSeconds: 3, failureThreshold: 600}
  livenessProbe: {exec: {command: {{ $probe }}}, timeoutSeconds: 5, failureThreshold: 30}
  readinessProbe: {exec: {command: {{ $probe }}}, timeoutSeconds: 5}
  volumeMounts:
    - {name: data, mountPath: /var/lib/postgresql}
    - {name: config, mountPath: /docker-entrypoint-initdb.d, readOnly: true}
    - {name: sockets, mountPath: /var/run/postgresql}
    - {name: shared-memory, mountPath: /dev/shm}
    - {name: tmp, mountPath: /tmp}
volumes:
  - {name: sockets, emptyDir: {}}
  - {name: shared-memory, emptyDir: {medium: Memory}}
  - {name: tmp, emptyDir: {}}
{{- end }}

{{- if not .Values.postgres.url }}
{{- $files := dict "init-reader.sh" (.Files.Get "files/init-reader.sh") "pg_hba.conf" (.Files.Get "files/pg_hba.conf") }}
{{- include "berth.store" (dict "root" . "component" "postgres" "port" 5432 "user" 999 "files" $files) }}
{{- end }}
