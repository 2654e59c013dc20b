//! Finds `Some(None)` and its kind, which MessagePack writes just as it writes `None`.

use rmp_serde::encode::Error;
use serde::ser::{self, Error as _, Serialize, Serializer};

/// Refuses a value that would be read back with a `None` in place of a `Some`.
pub(super) fn check(value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
    value.serialize(NestedOptionCheck { directly_in_some: false })
}

/// Walks through a value, and writes nothing.
struct NestedOptionCheck {
    directly_in_some: bool,
}

macro_rules! accept_values {
    ($($method:ident($($argument:ty),+))*) => {$(
        fn $method(self, $(_: $argument),+) -> Result<(), Error> {
            Ok(())
        }
    )*};
}

macro_rules! enter_collections {
    ($($method:ident($($argument:ty),+) -> $collection:ident)*) => {$(
        type $collection = Self;

        fn $method(self, $(_: $argument),+) -> Result<Self, Error> {
            Ok(self)
        }
    )*};
}

impl Serializer for NestedOptionCheck {
    type Ok = ();
    type Error = Error;

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(Self { directly_in_some: true })
    }

    fn serialize_none(self) -> Result<(), Error> {
        if self.directly_in_some {
            return Err(Error::custom(
                "it holds Some(None), Some(()) or the like, which would arrive as None; \
                 use an enum of your own for that option",
            ));
        }
        Ok(())
    }

    fn serialize_unit(self) -> Result<(), Error> {
        self.serialize_none()
    }

    // Such a wrapper is written as what it wraps.
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &str,
        value: &T,
    ) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        _: &str,
        value: &T,
    ) -> Result<(), Error> {
        check(value)
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    accept_values! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128) serialize_f32(f32) serialize_f64(f64)
        serialize_unit_struct(&str) serialize_unit_variant(&str, u32, &str)
    }

    enter_collections! {
        serialize_seq(Option<usize>) -> SerializeSeq
        serialize_tuple(usize) -> SerializeTuple
        serialize_tuple_struct(&str, usize) -> SerializeTupleStruct
        serialize_tuple_variant(&str, u32, &str, usize) -> SerializeTupleVariant
        serialize_map(Option<usize>) -> SerializeMap
        serialize_struct(&str, usize) -> SerializeStruct
        serialize_struct_variant(&str, u32, &str, usize) -> SerializeStructVariant
    }
}

macro_rules! check_members {
    ($($collection:ident: $($method:ident($($name:ty)?)),+;)*) => {$(
        impl ser::$collection for NestedOptionCheck {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(
                &mut self,
                $(_: $name,)?
                member: &T,
            ) -> Result<(), Error> {
                check(member)
            })+

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

check_members! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key(), serialize_value();
    SerializeStruct: serialize_field(&str);
    SerializeStructVariant: serialize_field(&str);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fmt::Debug;

    use serde::de::DeserializeOwned;
    use serde::{Deserialize, Serialize};

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Marker;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Wrapper<T>(T);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Holder<T> {
        Bare(T),
        Pair(u8, T),
        Named { inner: T },
    }

    fn compare<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
        let back: T = rmp_serde::from_slice(&rmp_serde::to_vec_named(&value).unwrap()).unwrap();
        assert_eq!(super::check(&value).is_ok(), back == value, "{value:?}");
    }

    #[test]
    fn exactly_what_would_change_on_the_way_is_refused() {
        for value in [None, Some(None), Some(Some(1_u128))] {
            compare(value);
            compare(Some(value));
            compare(Some(Wrapper(value)));
            compare(Some(vec![value]));
            compare(Some((0, value)));
            compare(BTreeMap::from([(0, value)]));
            compare(BTreeMap::from([(value, 0)]));
            compare(Some(Holder::Bare(value)));
            compare(Some(Holder::Pair(0, value)));
            compare(Some(Holder::Named { inner: value }));
        }
        compare(());
        compare(Some(()));
        compare(Some(Marker));
        compare(Some(serde_json::Value::Null));
    }
}
