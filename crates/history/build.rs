fn main() {
    // `sqlx::migrate!` notices a changed migration, but not a new one.
    println!("cargo::rerun-if-changed=../../migrations");
}
