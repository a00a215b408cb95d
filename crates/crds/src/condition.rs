use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};

/// Adds or replaces a condition. Its transition time moves only when its truth does, so a repeat changes nothing.
pub fn set_condition(conditions: &mut Vec<Condition>, kind: &str, holds: bool, reason: &str, message: &str) {
    let mut condition = Condition {
        type_: kind.into(),
        status: if holds { "True" } else { "False" }.into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: Time(Timestamp::now()),
        observed_generation: None,
    };
    let Some(earlier) = conditions.iter_mut().find(|earlier| earlier.type_ == kind) else {
        return conditions.push(condition);
    };
    if earlier.status == condition.status {
        condition.last_transition_time = earlier.last_transition_time.clone();
    }
    *earlier = condition;
}
