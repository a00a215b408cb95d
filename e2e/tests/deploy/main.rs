//! The chart, the images, docker-compose.yml and the installed programs. `make test-deploy` runs it.

mod agent;
mod chart;
mod compose;
mod images;
mod installs;
