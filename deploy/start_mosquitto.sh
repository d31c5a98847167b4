# Starts Mosquitto on the shipped configuration, with the passwords hashed into a copy of it.
set -eu
mkdir -p /tmp/mosquitto
cd /tmp/mosquitto
cp -R /shipped/. .
{ echo "backend:$(cat /run/secrets/broker_password)"; cat /run/secrets/device_passwords; } > passwords
chmod 600 passwords acl
mosquitto_passwd -U passwords
chown -R mosquitto:mosquitto .
exec mosquitto -c mosquitto.conf
